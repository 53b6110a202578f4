"""One pool's snapshot in; its access, Secret, Deployment, replicas and status out. Pure.

`admission.py` turns a spec into manifests. `plan.py` does the rest, in the four `stages/`.
"""
