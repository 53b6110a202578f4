"""A broker whose queues are in PostgreSQL."""
