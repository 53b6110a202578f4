"""What can go wrong with a call to a store."""


class BrokerError(Exception):
    """A call to the store failed. It may or may not have taken effect."""


class BrokerAuthFailed(BrokerError):
    """The server refused the login."""


class BrokerRefused(BrokerError):
    """The server answered a command with an error."""


class AclDenied(BrokerRefused):
    """The login's ACL rules do not allow a command, a key or a channel."""


class BrokerUnsupported(BrokerError):
    """The server, or the way to connect to it, can never work, so trying again will not help."""
