"""What travels between engine and worker: names, messages and status. No I/O."""
