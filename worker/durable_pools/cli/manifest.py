"""`durable-pools manifest`."""

import sys
from typing import Annotated

import typer

from durable_pools.cli.arguments import checked_image, one_line_errors, require_app
from durable_pools.cli.options import APP
from durable_pools.declarations import Names
from durable_pools.settings import Settings
from durable_pools.wire.names import DEFAULT_PREFIX

_Names = Annotated[
    str,
    typer.Option(
        metavar="NAMES",
        help="Serve only these, with commas between. With neither option, all that the app has.",
    ),
]


def manifest(
    image: Annotated[str, typer.Option("--image", metavar="IMAGE", help="The app's image.")],
    app: APP = "",
    name: Annotated[
        str | None, typer.Option(help="The pool's name. Unset, it is the image's, with no tag.")
    ] = None,
    steps: _Names = "",
    workflows: _Names = "",
    broker: Annotated[
        str | None, typer.Option(help="The DurableBroker, if it is not default.")
    ] = None,
    engine_namespace: Annotated[
        str | None,
        typer.Option(help="The engine's namespace. Give the Kubernetes one to kubectl, with -n."),
    ] = None,
    partition: Annotated[str | None, typer.Option(help="The partition to serve.")] = None,
) -> None:
    """Print the pool that serves an app, for `kubectl apply -f -`."""
    from durable_pools.cli.loading import loaded
    from durable_pools.cli.pool_file import PoolOptions, pool_file

    with one_line_errors():
        options = PoolOptions(
            app=require_app(app).strip(),
            image=checked_image("--image", image),
            name=name,
            broker=broker,
            namespace=engine_namespace,
            partition=partition,
        )
        settings = Settings(
            steps=Names().parse(steps),
            workflows=Names().parse(workflows),
            namespace=engine_namespace,
            partition=partition,
        )
        with loaded(app, settings) as found:
            served = found.manifest
        sys.stdout.buffer.write(pool_file(served, options).encode())
    if prefixes := [each for each in served.address["prefix"] if each != DEFAULT_PREFIX]:
        typer.echo(
            f"durable-pools: the app has the prefix {' and '.join(prefixes)}, but a pool uses its "
            "broker's. Check that the broker's spec.prefix is the engine's.",
            err=True,
        )
