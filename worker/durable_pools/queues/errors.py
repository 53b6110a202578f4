"""What can go wrong with a broker."""


class BrokerError(Exception):
    """A call to Redis failed. It may or may not have taken effect."""


class BrokerAuthFailed(BrokerError):
    """Redis refused the login."""


class BrokerRefused(BrokerError):
    """Redis answered a command with an error."""


class BrokerUnsupported(BrokerError):
    """The server, or the way in to it, can never be used, so trying again will not help."""
