"""TypeScript's names for steps and models, and users' text as TypeScript's text."""

import json
import re

from durable_pools.errors import StartupError

_RESERVED = frozenset(
    """arguments await break case catch class const continue debugger default delete do else enum
    eval export exports extends false finally for function globalThis if implements import in
    instanceof interface let new null package private protected public require return static super
    switch this throw true try typeof undefined var void while with yield""".split()  # noqa: SIM905
)
_PLAIN_KEY = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*")


def function_name(step: str) -> str:
    """payments.charge-card becomes paymentsChargeCard, and delete becomes deleteStep."""
    first, *rest = _words(step) or ["step"]
    first = first.lower() if first.isupper() else first[0].lower() + first[1:]
    name = first + "".join(map(_capitalized, rest))
    if not name.isidentifier():  # it starts with a digit
        return f"step{name}"
    return f"{name}Step" if name in _RESERVED else name


def type_name(text: str) -> str:
    """Page[Order] becomes PageOrder."""
    name = "".join(map(_capitalized, _words(text)))
    return name if name.isidentifier() else f"Type{name}"


def property_name(key: str) -> str:
    # In an interface, an unquoted `new` would start a constructor's signature.
    return key if _PLAIN_KEY.fullmatch(key) and key != "new" else literal(key)


def literal(value: object) -> str:
    return json.dumps(value)  # in ASCII, so no character can end the line


def comment(text: str, indent: str = "") -> str:
    """A documentation comment with its line end, or nothing if there is no text."""
    safe = text.replace("*/", "*\\/").encode(errors="backslashreplace").decode()
    # TypeScript obeys a directive such as @ts-expect-error in any comment.
    lines = [line.rstrip() for line in safe.replace("@ts-", "\\@ts-").strip().splitlines()]
    if len(lines) <= 1:
        return "".join(f"{indent}/** {line} */\n" for line in lines)
    # The space keeps a line that starts with a slash from closing the comment.
    body = "".join(f"{indent} * {line}".rstrip() + "\n" for line in lines)
    return f"{indent}/**\n{body}{indent} */\n"


class TakenNames:
    """Refuses a name that two things would have."""

    def __init__(self, reserved: dict[str, str] | None = None) -> None:
        self._owners = dict(reserved or {})

    def claim(self, name: str, owner: str) -> str:
        if name in self._owners:
            raise StartupError(
                f"{self._owners[name]} and {owner} would both be {name} in TypeScript: rename one"
            )
        self._owners[name] = owner
        return name


def _words(text: str) -> list[str]:
    kept = "".join(each if each != "_" and f"a{each}".isidentifier() else " " for each in text)
    return kept.split()


def _capitalized(word: str) -> str:
    return word[0].upper() + word[1:]
