"""The images that the demo and the tests run, and the stages of building them."""

from pathlib import Path

from durable_pools import __version__
from tests.cluster import tools
from tests.cluster.engines import succeeds
from tests.cluster.progress import stage
from tests.support import release

BASE = "docker.io/library/python:3.13-slim"  # as in our Dockerfiles
REGISTRY = "docker.io/library/registry:2"
WORKER, OPERATOR, EXAMPLE, PROVIDER, TESTS, REDIS = (
    f"localhost/durable-pools-{name}:{__version__}"
    for name in ("worker", "operator", "example", "provider", "tests", "redis")
)
_RECIPES = {
    WORKER: ("worker/Dockerfile", "."),
    OPERATOR: ("operator/Dockerfile", "."),
    EXAMPLE: ("examples/documents/Dockerfile", "examples/documents"),
    PROVIDER: ("examples/model-provider/Dockerfile", "examples/model-provider"),
    TESTS: ("tests/cluster/images/tests.Dockerfile", "tests/cluster/images"),
    REDIS: ("tests/cluster/images/redis.Dockerfile", "tests/cluster/images"),
}
FOR_THE_DEMO = (OPERATOR, EXAMPLE, REDIS)
FOR_THREE_NODES = (OPERATOR, TESTS, REDIS)


def released(image, version):
    """The tag of one of the images above, as an earlier release's own tree builds it."""
    return image.replace(__version__, release.COMMITS[version])


# For each image of an earlier release: today's tag of that image, and the release.
_RELEASED = {
    released(image, version): (image, version)
    for image in (WORKER, OPERATOR, TESTS)
    for version in release.COMMITS
}
_BUILT_ON = {
    **dict.fromkeys((EXAMPLE, PROVIDER, TESTS), WORKER),
    **{released(TESTS, version): released(WORKER, version) for version in release.COMMITS},
}
FIRST_TESTS = released(TESTS, release.FIRST)
FIRST_OPERATOR = released(OPERATOR, release.FIRST)
FOR_UPGRADES = tuple(tag for tag, (image, _) in _RELEASED.items() if image != WORKER)
EVERYTHING = (*FOR_THE_DEMO, PROVIDER, TESTS, *FOR_UPGRADES)
FOR_SHORT_TESTS = tuple(tag for tag in EVERYTHING if tag != FIRST_OPERATOR)


def pull(engine, image):
    """An image that is at hand is left as it is, even if its registry has a newer one."""
    if not succeeds(*engine.inside("docker", "image", "inspect", image)):
        stage(f"Pulling {image}", engine.inside("docker", "pull", image))


def build_images(engine, images):
    engine.start()
    pull(engine, BASE)
    for tag in dict.fromkeys((*(_BUILT_ON[tag] for tag in images if tag in _BUILT_ON), *images)):
        image, version = _RELEASED.get(tag, (tag, None))
        root = release.source(version) if version else tools.ROOT
        dockerfile, context = (root / path for path in _RECIPES[image])
        base = f"WORKER_IMAGE={_BUILT_ON[tag]}" if tag in _BUILT_ON else f"BASE_IMAGE={BASE}"
        build(engine, tag, context, "--build-arg", base, "--file", dockerfile)


def build(engine, tag, folder, *options):
    command = "docker", "build", "--tag", tag, *options, Path(folder).resolve()
    stage(f"Building {tag}", engine.inside(*command))
