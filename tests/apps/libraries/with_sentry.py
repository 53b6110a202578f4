import durable_worker
import sentry_sdk

from durable_pools import RetryAfter, Worker
from tests.apps.journal import note


def record(event, _hint):
    values = [
        each for key in ("exception", "threads") for each in event.get(key, {}).get("values", ())
    ]
    frames = [frame for each in values for frame in each["stacktrace"].pop("frames")]
    private_in = [frame["module"] for frame in frames if "private" in str(frame.get("vars"))]
    private_in += ["the rest of the event"] if "private" in str({**event, "user": None}) else []
    fields = {
        "user": event.get("user"),
        "message": values[-1].get("value"),
        "private_in": private_in,
    }
    note("event", event["tags"]["run_id"], **fields)


sentry_sdk.init(
    "http://key@127.0.0.1:1/1",
    before_send=record,
    attach_stacktrace=True,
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


@own.step
def typed(scores: dict[str, int]): ...


@own.batch
def batched(values):
    sentry_sdk.capture_message("with the stack of our frames around it")
    fail(None)


own.step(fail)
own.step(afail)
sdk.step("sdk.fail", blocking=True)(fail)
sdk.step("sdk.afail")(afail)
