# Build from the repository's root: docker build -f worker/Dockerfile .
ARG BASE_IMAGE=docker.io/library/python:3.13-slim

FROM ${BASE_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
RUN pip install uv==0.13.15 hatchling && python -m venv /opt/venv
COPY pyproject.toml uv.lock ./
RUN uv export --quiet --frozen --no-dev --no-emit-project --extra postgres --extra tracing \
        -o requirements.txt \
    && /opt/venv/bin/pip install --require-hashes -r requirements.txt
COPY LICENSE README.md ./
COPY worker/durable_pools worker/durable_pools
COPY operator/durable_operator operator/durable_operator
RUN hatchling build -t wheel && /opt/venv/bin/pip install --no-deps dist/*.whl
# A container's first process loses a SIGTERM that comes before it has a handler, and a pod that is
# deleted as it starts would then work on until it is killed. A blocked signal waits for the handler.
RUN sed -i '1s|^#!|#!/usr/bin/env -S --block-signal=TERM |' /opt/venv/bin/durable-pools \
    && /opt/venv/bin/durable-pools --version

FROM ${BASE_IMAGE}
# The official images ship the standard library uncompiled, and a pod cannot write its cache.
RUN python -c "import compileall, os; compileall.compile_dir(os.path.dirname(os.__file__), quiet=2)"
COPY --from=build /opt/venv /opt/venv
# Not under /tmp, which a pod covers with a volume: what a build fetches here must be there later.
RUN install --directory --owner 65532 --group 65532 /home/worker
ENV PATH=/opt/venv/bin:$PATH HOME=/home/worker USER=worker PYTHONUNBUFFERED=1
WORKDIR /app
USER 65532:65532
CMD ["durable-pools", "run"]
