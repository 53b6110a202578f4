"""What a worker concludes from its calls: the store's clock, and which permits are abandoned."""

from durable_pools.supervisor.contact import Contact


def test_a_slow_reply_does_not_set_the_stores_clock_back():
    contact = Contact(clock_offset_ms=-5000, reconnect_seconds=11)
    contact.read_clock(10_000, sent_at=10, now=10)
    contact.read_clock(20_000, sent_at=20, now=23)
    assert contact.store_ms(30) == 30_000
    contact.read_clock(100_000, sent_at=40, now=40)  # another server has taken over
    assert contact.store_ms(41) == 101_000


def test_no_permit_that_ran_out_in_an_outage_is_freed_until_its_holder_could_have_renewed_it():
    contact = Contact(clock_offset_ms=0, reconnect_seconds=11)
    contact.connected(100)
    assert [contact.horizon_ms(now) for now in (101, 103)] == [0, 103_000]
    contact.start_again(105)
    contact.connected(200)
    assert [contact.horizon_ms(now) for now in (210, 211)] == [103_000, 211_000]
