ARG WORKER_IMAGE=localhost/durable-pools-worker:0.2.0
FROM ${WORKER_IMAGE}
COPY steps.py ./
ENV DURABLE_APP=steps:worker
