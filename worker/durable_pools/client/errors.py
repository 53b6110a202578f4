"""What can go wrong with a request, apart from Redis itself."""


class ClientError(Exception):
    pass


class ReplyTimeout(ClientError, TimeoutError):
    """No reply came. The request may still be carried out."""


class MalformedReply(ClientError):
    """The reply is not in the protocol's form. `reply` is what came."""

    def __init__(self, message: str, reply: object) -> None:
        super().__init__(message)
        self.reply = reply


class RequestFailed(ClientError):
    """The engine refused the request."""

    def __init__(self, message: str, code: str | None) -> None:
        super().__init__(message)
        self.code = code
