"""The environment variables that make a runner's libraries fit their container."""

import os

from durable_pools import cgroup
from durable_pools.settings import LOCATION, Settings

# OpenBLAS, MKL, BLIS, numexpr and PyTorch follow OpenMP's, unless their own variable is set. So
# setting only that one leaves each of the user's choices in effect.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS")


def runner_environment(
    settings: Settings,
) -> dict[str, str]:
    location = {variable: getattr(settings, name) for name, variable in LOCATION.items()}
    return {
        "USER": "worker",  # without it, getpass.getuser() fails for a user that /etc/passwd lacks
        **thread_counts(cgroup.cpu_limit(), settings.processes),
        **os.environ,
        **{variable: value for variable, value in location.items() if value},
    }


def thread_counts(cpu_limit: float | None, processes: int) -> dict[str, str]:
    """Numeric libraries start a thread for each of the node's cores, whatever the CPU limit."""
    if cpu_limit is None:
        return {}
    return dict.fromkeys(_THREAD_VARIABLES, str(max(int(cpu_limit / processes), 1)))
