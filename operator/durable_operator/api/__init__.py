"""The two resources, as models: the one source of the CRDs and of the reference page."""
