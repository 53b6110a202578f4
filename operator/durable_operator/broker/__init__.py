"""Redis I/O."""
