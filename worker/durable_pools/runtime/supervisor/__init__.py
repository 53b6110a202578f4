"""Holds the leases, and decides what to claim and which runner gets it."""
