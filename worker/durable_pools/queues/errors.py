"""What can go wrong with a broker."""


class BrokerError(Exception):
    """A call to the broker failed. It may or may not have taken effect."""


class BrokerAuthFailed(BrokerError):
    """The server refused the login."""


class BrokerRefused(BrokerError):
    """The server answered a command with an error."""


class BrokerUnsupported(BrokerError):
    """The server, or the way in to it, can never be used, so trying again will not help."""
