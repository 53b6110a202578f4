"""What the operator does for the records of failures."""

import pytest

from durable_operator.model.objects import Pod
from durable_operator.pools.records import images_of
from tests.support.objects import body
from tests.unit.controllers.world import seconds_until, settle

pytestmark = pytest.mark.looptime


@pytest.mark.parametrize(
    ("image", "hint"),
    [("good", "See: kubectl durable failures pool"), ("old", "The pods' logs have the errors.")],
)
async def test_an_alarm_gives_only_a_command_that_works_even_at_zero(world, workers, image, hint):
    await workers.begin()
    world.put_pool(worker={"image": image}, scaling={"idleTimeout": "10s"})
    workers.rates["pool"], workers.is_provider_down = 10, True
    await seconds_until(lambda: world.reason(kind="StepsFailing") == "StepsFailing")
    assert world.condition(kind="StepsFailing")["message"].endswith(hint)
    (directives,) = world.redis.directives.values()
    assert set(directives.images.values()) == {image}

    workers.rates["pool"] = 0
    await seconds_until(lambda: not workers.all)
    await world.change_leader()
    await settle(5)
    assert ("lastFailureHour" in world.pool()["status"]) == (image == "good")
    assert "kubectl logs" not in world.condition(kind="StepsFailing")["message"]


def test_pods_whose_names_do_not_tell_their_releases_apart_are_listed_one_by_one():
    cut = "p" * 58
    images = {"a-1f-aaaaa": "v1", "a-1f-bbbbb": "v1", f"{cut}aaaaa": "v1", f"{cut}bbbbb": "v2"}
    pods = (
        Pod.of(body(name, "shop", spec={"containers": [{"name": "worker", "image": image}]}))
        for name, image in images.items()
    )
    assert images_of(pods) == {"a-1f": "v1", f"{cut}aaaaa": "v1", f"{cut}bbbbb": "v2"}
