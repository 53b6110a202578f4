"""The `bullmq` transport on Redis."""
