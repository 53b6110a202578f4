"""Where a pool's seconds and pods go: its `status.profile`.

`record.py` adds heartbeats to a record of one release, `figures.py` turns that into the status, and
`profiler.py` says when. Between two renewals of `status.autoscaler`, a plan only keeps a reference
to each pod's latest heartbeats. So a pod that ends in between is still counted, and the profile
never causes a write of its own.

A tenant can write its own heartbeats. No text is taken from one, each number is clamped, and each
list has a greatest length.
"""
