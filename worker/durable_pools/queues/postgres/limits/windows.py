"""The arithmetic of a rate. Pure. Times are in milliseconds."""

import math

from durable_pools.queues.limit_state import LimitState, Window
from durable_pools.wire.limits import parse_rate


def advance(window: Window, now: int) -> None:
    """Drops the uses that have stopped counting, and lets any debt take their room."""
    if window.debt and window.ends:  # whole idle periods are paid at once, not entry by entry
        idle = (now - window.ends[-1]) // span(window)
        periods = max(min(idle, window.debt // window.allowance), 0)
        window.debt -= periods * window.allowance
        window.ends = [end + periods * span(window) for end in window.ends]
    while window.ends and window.ends[0] <= now:
        del window.amounts[0]
        _pay_debt(window, window.ends.pop(0))


def window_for(state: LimitState, rate: str, now: int) -> Window:
    """It also drops the windows of rates that have since been changed."""
    allowance, seconds = parse_rate(rate)
    period = seconds * 1000
    state.windows = [
        each
        for each in state.windows
        if each.period == period or now - each.asked_at <= 2 * each.period + 60_000
    ]
    window = next((each for each in state.windows if each.period == period), None)
    if window is None:
        state.windows.append(window := Window(period, allowance))
    window.allowance, window.asked_at = allowance, now
    _pay_debt(window, now)
    return window


def spend(state: LimitState, starts: int, charged: int, now: int) -> None:
    """A start can become a debt too: a charge may have filled the window since its permit."""
    for window in state.windows:
        window.debt += starts + charged
        _pay_debt(window, now)
        window.starts, window.spent = window.starts + starts, window.spent + starts + charged
        if window.starts > 500:
            window.starts, window.spent = window.starts // 2, window.spent // 2


def span(window: Window) -> int:
    """How long a use counts. It is a little over the period, since a provider counts a request
    when it arrives, and one may take longer to arrive than the one that follows a period later.
    """
    return window.period + max(40, window.period // 100)


def _pay_debt(window: Window, at: int) -> None:
    """Uses that are close together share an entry, so a window has about a hundred at most."""
    if (paid := min(window.debt, window.allowance - sum(window.amounts))) <= 0:
        return
    window.debt -= paid
    grain = window.period / 100
    end = round(math.ceil((at + span(window)) / grain) * grain)
    if window.ends and window.ends[-1] >= end:
        window.amounts[-1] += paid
    else:
        window.ends.append(end)
        window.amounts.append(paid)
