"""Replays a trace of steps through an autoscaler."""
