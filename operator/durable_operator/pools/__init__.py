"""One pool's snapshot in; its access, Secret, Deployment, replicas and status out. Pure."""
