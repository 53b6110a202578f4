"""`durable-pools types`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from durable_pools.cli.arguments import one_line_errors, require_app
from durable_pools.cli.options import APP
from durable_pools.errors import StartupError


def types(
    app: APP = "",
    check: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Print a diff, and exit with 1, if this file is stale."),
    ] = None,
) -> None:
    """Print a TypeScript file with a typed function for each of an app's steps."""
    with one_line_errors():
        fresh = _generate(require_app(app))
        if check is None:
            sys.stdout.buffer.write(fresh.encode())
        elif diff := _diff(check, fresh):
            sys.stdout.buffer.write(diff.encode())
            typer.echo(f"{check} is stale: run `durable-pools types {app} > {check}`", err=True)
            raise typer.Exit(1)


def _generate(app: str) -> str:
    from durable_pools.cli.loading import loaded
    from durable_pools.settings import Settings
    from durable_pools.typescript.file import typescript_file

    with loaded(app, Settings()) as found:
        return typescript_file(found)


def _diff(file: Path, fresh: str) -> str:
    """Line ends, trailing space and a byte order mark do not count: git and editors change them."""
    from difflib import unified_diff

    try:
        saved = file.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        saved = ""
    except UnicodeDecodeError:
        raise StartupError(f"{file} is not UTF-8: save it in that encoding") from None
    except OSError as error:
        raise StartupError(f"{file} cannot be read: {error.strerror}") from None
    old, new = ([f"{x.rstrip()}\n" for x in text.strip().splitlines()] for text in (saved, fresh))
    return "".join(unified_diff(old, new, str(file), "generated"))
