"""An endpoint's TLS settings, as Python's ssl module takes them."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from durable_pools.queues.redis.endpoint import Endpoint


def tls_context(endpoint: Endpoint) -> ssl.SSLContext:
    """Raises OSError, of which ssl.SSLError is one, if a certificate or a key is unusable.

    redis-py's own context would go on trusting the system's CAs beside a private one, and takes a
    client certificate only from a file.
    """
    context = ssl.create_default_context(cafile=endpoint.ca_file, cadata=endpoint.ca_text)
    # Python 3.13 turns this on. It refuses a CA that lacks optional extensions, as the private CAs
    # of several managed services do, though every other Redis client accepts them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = endpoint.verify_name and endpoint.verify_cert
    if not endpoint.verify_cert:
        context.verify_mode = ssl.CERT_NONE
    load_client_certificate(context, endpoint)
    return context


def load_client_certificate(context: ssl.SSLContext, endpoint: Endpoint) -> None:
    """Does nothing if the endpoint has none. Raises OSError."""
    try:
        # Without a password, OpenSSL would prompt on the terminal for an encrypted key's.
        if endpoint.cert_file:
            context.load_cert_chain(endpoint.cert_file, endpoint.key_file, password="")
        elif text := endpoint.cert_text:
            with _as_file(text) as cert, _as_file(endpoint.key_text or text) as key:
                context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise OSError(
            "the client certificate and its key are not a matching pair of unencrypted PEM: "
            f"{error}"
        ) from None


@contextmanager
def _as_file(text: str) -> Iterator[str]:
    """A path from which the text can be read once. It is a pipe, so no key reaches a disk."""
    reading, writing = os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "wb", buffering=0) as pipe:
        os.set_blocking(writing, False)
        if pipe.write(data := text.encode()) != len(data):
            raise OSError(f"{len(data)} bytes are too many")
        pipe.close()
        yield f"/dev/fd/{reading}"
