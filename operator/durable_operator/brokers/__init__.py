"""One broker's snapshot in; its grants, engine users, engine Secrets and status out. Pure."""
