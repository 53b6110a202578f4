"""What the cluster and Redis should hold, worked out as data. No I/O."""
