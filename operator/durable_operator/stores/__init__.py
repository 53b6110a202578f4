"""All I/O with the servers that hold the queues."""
