ARG WORKER_IMAGE=localhost/durable-pools-worker:0.2.0
FROM ${WORKER_IMAGE}
USER root
# Without its redis extra, whose pins conflict with the worker's.
RUN pip install --no-cache-dir durable-worker==0.26.1
USER 65532:65532
COPY app.py .
