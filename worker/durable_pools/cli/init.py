"""`durable-pools init`. The files that it writes are in the folder `project`."""

import shlex
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from durable_pools.cli.arguments import checked_image, one_line_errors
from durable_pools.errors import StartupError
from durable_pools.version import __version__

_TEMPLATES = Path(__file__).with_name("project")
_FILES = {
    "steps.py": "one step, greet",
    "test_steps.py": "its tests",
    "requirements.txt": "the packages that your steps need",
    "Dockerfile": "the image of a pool's pods",
    ".dockerignore": "what stays out of that image",
}
_NEXT = """
Test it, then build its image and serve it from a pool:
{cd}  pytest
  docker build --tag IMAGE . && docker push IMAGE
  durable-pools manifest steps:worker --image IMAGE --name greeter | kubectl apply -f -
  kubectl durable send greeter greet --input '{{"name": "Ada"}}'"""


def init(
    folder: Annotated[
        Path, typer.Argument(help="Made if it does not exist. Default: this folder.")
    ] = Path(),
    worker_image: Annotated[
        str,
        typer.Option(metavar="IMAGE", help="The image to build on, as your registry names it."),
    ] = f"localhost/durable-pools-worker:{__version__}",
) -> None:
    """Write a small project that works: a step, its tests and a Dockerfile."""
    with one_line_errors():
        _write(folder, checked_image("--worker-image", worker_image))
    for name, purpose in _FILES.items():
        typer.echo(f"Wrote {folder / name}: {purpose}")
    typer.echo(_NEXT.format(cd="" if folder == Path() else f"  cd {shlex.quote(str(folder))}\n"))


def _write(folder: Path, worker_image: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if taken := [each.name for each in sorted(folder.iterdir()) if each.name in _FILES]:
            raise StartupError(
                f"{folder.resolve()} already has {', '.join(taken)}, so nothing was written: "
                "name a new folder, as in durable-pools init greeter"
            )
        for name in _FILES:
            template = Template((_TEMPLATES / f"{name.lstrip('.')}.template").read_text())
            with (folder / name).open("x") as file:
                file.write(template.substitute(worker_image=worker_image))
    except OSError as error:
        raise StartupError(f"{error.filename or folder} cannot be made: {error.strerror}") from None
