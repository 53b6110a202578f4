"""Signals and a clock in, a replica count and its reason out. No I/O."""
