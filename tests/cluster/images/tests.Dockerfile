# The worker image with the end-to-end tests' own steps, and the engine's Python SDK.
ARG WORKER_IMAGE
FROM ${WORKER_IMAGE}
USER root
RUN pip install --no-cache-dir durable-worker==0.26.1
# Models that a build has fetched: into our home folder, and into those of images not built on ours.
RUN for home in "$HOME" /home/other ""; do \
        mkdir -p "$home/.cache/models" && head -c 2000000 /dev/zero > "$home/.cache/models/weights"; \
    done
USER 65532:65532
COPY pod_steps.py start_steps.py ./
ENV DURABLE_APP=pod_steps:workers
