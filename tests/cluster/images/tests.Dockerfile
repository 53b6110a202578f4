# The worker image with the end-to-end tests' own steps, and the engine's Python SDK.
ARG WORKER_IMAGE
FROM ${WORKER_IMAGE}
USER root
RUN pip install --no-cache-dir durable-worker==0.26.1
USER 65532:65532
COPY pod_steps.py .
ENV DURABLE_APP=pod_steps:workers
