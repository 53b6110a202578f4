"""Puts a supervisor and its runners together: as processes, or inside another program."""
