import durable_worker
import sentry_sdk

from durable_pools import RetryAfter, Worker
from tests.apps.journal import note


def record(event, _hint):
    message = event["exception"]["values"][-1]["value"]
    note("event", event["tags"]["run_id"], user=event.get("user"), message=message)


sentry_sdk.init(
    "http://key@127.0.0.1:1/1",
    before_send=record,
    auto_session_tracking=False,
    send_client_reports=False,
)
own, sdk = Worker(), durable_worker.Worker()
workers = [own, sdk]


def fail(user):
    if user == "later":
        raise RetryAfter(600)
    if user:
        sentry_sdk.set_user({"id": user})
    raise ValueError("it broke")


async def afail(user):
    fail(user)


own.step(fail)
own.step(afail)
sdk.step("sdk.fail", blocking=True)(fail)
sdk.step("sdk.afail")(afail)
