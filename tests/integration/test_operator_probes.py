"""The operator's liveness probe fails only if the process is stuck."""

import asyncio

from tests.support.api_server import ApiServer, operator_on

STUCK_SECONDS = 0.5
IMPATIENT = f"main._MAX_STUCK_SECONDS = {STUCK_SECONDS}"


async def test_a_slow_first_listing_is_unready_but_alive(tmp_path):
    server = ApiServer(tmp_path)
    server.may_answer.clear()
    async with operator_on(server, IMPATIENT) as probe:
        while await probe("/readyz") is None:
            await asyncio.sleep(0.05)
        for _ in range(6):
            await asyncio.sleep(STUCK_SECONDS / 2)
            assert (await probe("/healthz"), await probe("/readyz")) == (200, 503)


async def test_an_operator_that_has_stopped_checking_who_leads_is_not_alive(tmp_path):
    async with operator_on(ApiServer(tmp_path), f"{IMPATIENT}; main._POLL_SECONDS = 3600") as probe:
        while await probe("/healthz") != 503:
            await asyncio.sleep(0.05)
        assert await probe("/readyz") == 200
