import a_package_that_is_not_installed as worker

__all__ = ["worker"]
