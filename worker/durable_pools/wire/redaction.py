"""Takes passwords out of text that will be shown to people who may not read the Secret."""

import re

HIDDEN = "***"

# A URL that a library complains of is often malformed, because its password has an unescaped
# "@", "/", "#" or space. So the password is taken to run to the last "@" of its word.
URL_PASSWORD = re.compile(
    r"""
    (?P<before> :// [^\s:/\[]{0,256} : )
    (?P<password>
        \S{0,2048} (?=@)
      | (?! \d{1,5} \b ) [^\n@]{0,256} (?=@)  # It has spaces. Digits after the colon are a port.
      | [^\s'"]{0,256} \.\.\. [^\s'"]{0,256}  # The URL was shortened, and has lost its "@".
    )
    """,
    re.VERBOSE,
)
# As in https://KEY@host, where the only part of the login is the secret.
_URL_KEY = re.compile(r"(?P<before>://)[^\s:/@]{1,2048}(?=@[^\s:@]*(?::\d+)?(?:[\s/?'\",)]|$))")
# The end of a login in a shortened URL, as pydantic writes one: 'postg...word@db:5432'.
_CUT_LOGIN = re.compile(r"(?P<before>\.\.\.)[^\s'\"]{1,256}(?=@)")
# In a URL's query, or in a connection string such as "host=db password='a b'".
_PARAMETER = re.compile(
    r"""
    (?P<before> (?: password | passwd | pwd ) \ ?=\ ? )
    (?: '[^']{0,256}' | "[^"]{0,256}" | \{[^}]{0,256}\} | [^\s&;]+ )
    """,
    re.VERBOSE | re.IGNORECASE,
)


def without_passwords(text: str) -> str:
    """Call this before the text is shortened, since half of a URL may not be recognised."""
    for pattern in (URL_PASSWORD, _URL_KEY, _CUT_LOGIN, _PARAMETER):
        text = pattern.sub(rf"\g<before>{HIDDEN}", text)
    return text
