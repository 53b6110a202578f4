"""`durable-pools run`."""

import gc
import signal
import sys
from enum import StrEnum
from functools import partial
from typing import Annotated, Any

import typer

from durable_pools.cli import options
from durable_pools.cli.options import names, one_line_errors, option, seconds
from durable_pools.concurrency import ConcurrencyOption
from durable_pools.errors import StartupError
from durable_pools.runtime.spawn import spawn
from durable_pools.settings import Settings, own_instance

_LOAD, _TIME, _OUTPUT = "How much at once", "Time and limits", "Output"


class LogFormat(StrEnum):
    auto = "auto"
    json = "json"
    text = "text"


class LogLevel(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


def run(
    app: Annotated[
        str,
        typer.Argument(envvar="DURABLE_APP", help="module:attribute of a Worker, or of a list."),
    ] = "",
    redis_url: options.RedisUrl = Settings.redis_url,
    redis_ca_file: options.RedisCaFile = None,
    transport: options.Transport = Settings.transport,
    prefix: options.Prefix = None,
    namespace: options.Namespace = None,
    partition: options.Partition = None,
    key_prefix: options.KeyPrefix = "",
    control_prefix: options.ControlPrefix = "",
    steps: Annotated[str, option("steps", "Serve only these steps: a,b.")] = "",
    workflows: Annotated[str, option("workflows", "Serve only these workflows: a,b.")] = "",
    concurrency: Annotated[
        str | None, option("concurrency", "For each name: a number, or adaptive.", _LOAD)
    ] = None,
    adaptive_min: Annotated[int | None, option("adaptive-min", "Default 1.", _LOAD)] = None,
    adaptive_max: Annotated[int | None, option("adaptive-max", "Default 32.", _LOAD)] = None,
    adaptive_start: Annotated[int | None, option("adaptive-start", "Default: min.", _LOAD)] = None,
    adaptive_ram_ceiling_pct: Annotated[
        float | None, option("adaptive-ram-ceiling-pct", "Default 85.", _LOAD)
    ] = None,
    adaptive_cpu_ceiling_pct: Annotated[
        float | None, option("adaptive-cpu-ceiling-pct", "Default: none.", _LOAD)
    ] = None,
    adaptive_tick_ms: Annotated[
        int | None, option("adaptive-tick-ms", "Default 2000.", _LOAD)
    ] = None,
    max_in_flight_per_pod: Annotated[
        int | None, option("max-in-flight-per-pod", "A cap across all names.", _LOAD)
    ] = None,
    processes: Annotated[int, option("processes", "Runner processes.", _LOAD)] = 1,
    startup_timeout: Annotated[
        str, option("startup-timeout", "For the app's import and lifespan.", _TIME)
    ] = "5m",
    drain_timeout: Annotated[
        str, option("drain-timeout", "For running steps, once told to stop.", _TIME)
    ] = "1h",
    lease_duration: Annotated[
        str, option("lease-duration", "How long a silent worker keeps its jobs.", _TIME)
    ] = "30s",
    max_stalls: Annotated[
        int | None, option("max-stalls", "Reruns of a job whose process died.", _TIME)
    ] = None,
    poll_interval_ms: Annotated[
        int, option("poll-interval-ms", "adonis-queue: between polls.", _TIME)
    ] = Settings.poll_interval_ms,
    idle_backoff_max: Annotated[
        int, option("idle-backoff-max", "adonis-queue: times that, when idle.", _TIME)
    ] = Settings.idle_backoff_max,
    peer_stall_threshold: Annotated[
        str | None, option("peer-stall-threshold", "adonis-queue: Node workers' own.", _TIME)
    ] = None,
    max_payload_bytes: Annotated[
        int, option("max-payload-bytes", "The largest task or result.", _TIME)
    ] = Settings.max_payload_bytes,
    max_payload_depth: Annotated[
        int, option("max-payload-depth", "The deepest nesting in one.", _TIME)
    ] = Settings.max_payload_depth,
    instance_id: Annotated[
        str | None, option("instance-id", "Default: py-<host>-<pid>.", _OUTPUT)
    ] = None,
    http_port: Annotated[
        int | None, option("http-port", "Serve /healthz, /readyz and /metrics.", _OUTPUT)
    ] = None,
    log_format: Annotated[
        LogFormat, option("log-format", "auto is text on a terminal.", _OUTPUT)
    ] = LogFormat.auto,
    log_level: Annotated[
        LogLevel, option("log-level", "The least level to log.", _OUTPUT, case_sensitive=False)
    ] = LogLevel.info,
) -> None:
    """Serve an app's steps until SIGTERM or Ctrl-C, then finish those that are running."""
    # Until the supervisor takes over there is nothing to drain, and PID 1 has no default action.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with one_line_errors():
        if not app:
            raise StartupError("no APP: name one, as in payments.steps:worker, or set DURABLE_APP")
        adaptive = {
            "min": adaptive_min,
            "max": adaptive_max,
            "start": adaptive_start,
            "ramCeilingPct": adaptive_ram_ceiling_pct,
            "cpuCeilingPct": adaptive_cpu_ceiling_pct,
            "tickMs": adaptive_tick_ms,
        }
        settings = Settings(
            redis_url=redis_url,
            redis_ca_file=redis_ca_file,
            transport=transport,
            prefix=prefix,
            namespace=namespace,
            partition=partition,
            key_prefix=key_prefix,
            control_prefix=control_prefix,
            steps=names(steps),
            workflows=names(workflows),
            concurrency=_concurrency(concurrency, adaptive),
            max_in_flight_per_pod=max_in_flight_per_pod,
            processes=processes,
            startup_timeout=seconds("startup-timeout", startup_timeout),
            drain_timeout=seconds("drain-timeout", drain_timeout),
            lease_duration=seconds("lease-duration", lease_duration),
            max_stalls=max_stalls,
            poll_interval_ms=poll_interval_ms,
            idle_backoff_max=idle_backoff_max,
            peer_stall_threshold=(
                seconds("peer-stall-threshold", peer_stall_threshold)
                if peer_stall_threshold
                else None
            ),
            max_payload_bytes=max_payload_bytes,
            max_payload_depth=max_payload_depth,
            instance_id=instance_id or own_instance(),
            http_port=http_port,
        )
        if log_format is LogFormat.auto:
            log_format = LogFormat.text if sys.stderr.isatty() else LogFormat.json
        start_runner = partial(spawn, app, settings, log_format, log_level)
        started = [start_runner() for _ in range(processes)]

        gc.disable()  # imports make much that lasts, and no garbage
        from durable_pools.runtime import logs, standalone  # slow, so the runners go first

        gc.freeze()
        gc.enable()

        logs.configure(log_format, log_level)
        if not standalone.run(settings, started, start_runner):
            raise typer.Exit(1)


def _concurrency(text: str | None, adaptive: dict[str, Any]) -> ConcurrencyOption | None:
    given = {key: value for key, value in adaptive.items() if value is not None}
    text = text and text.strip().lower()
    if text == "adaptive":
        return given
    if given:
        raise StartupError("the --adaptive options need --concurrency adaptive")
    if text and not (text.isdecimal() and int(text) > 0):
        raise StartupError(f"concurrency is a whole number from 1, or adaptive, not {text!r}")
    return int(text) if text else None
