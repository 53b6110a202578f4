# Build from the repository's root: docker build -f operator/Dockerfile .
ARG BASE_IMAGE=docker.io/library/python:3.13-slim

FROM ${BASE_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
RUN pip install uv==0.13.15 hatchling && python -m venv /opt/venv
COPY pyproject.toml uv.lock ./
# Only the kubectl plugin reads traces and draws plots.
RUN uv export --quiet --frozen --no-dev --no-emit-project --extra operator \
        --prune babel --prune matplotlib -o requirements.txt \
    && /opt/venv/bin/pip install --require-hashes -r requirements.txt
COPY LICENSE README.md ./
COPY worker/durable_pools worker/durable_pools
COPY operator/durable_operator operator/durable_operator
RUN hatchling build -t wheel && /opt/venv/bin/pip install --no-deps dist/*.whl

FROM ${BASE_IMAGE}
# The official images ship the standard library uncompiled, and a pod cannot write its cache.
RUN python -c "import compileall, os; compileall.compile_dir(os.path.dirname(os.__file__), quiet=2)"
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["durable-operator"]
