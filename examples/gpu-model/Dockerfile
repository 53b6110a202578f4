ARG WORKER_IMAGE=localhost/durable-pools-worker:0.2.0
FROM ${WORKER_IMAGE}
USER root
RUN pip install --no-cache-dir sentence-transformers
USER 65532:65532
COPY steps.py .
ENV DURABLE_APP=steps:worker
