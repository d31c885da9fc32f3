"""What follows an attempt that gave no result? The same for runs and for experiments' trials."""

from typing import Any

from spanjudge.config import RunnerSettings
from spanjudge.runtime.outcomes import Failed, Paused, Postponed, Skipped, Unavailable
from spanjudge.store.engine.runs import RunStatus

MAX_WAITS = 30
"""A run that meets this many outages, over some two hours, is taken to be their cause."""
MAX_REASON = 300
MAX_ERROR = 4000

_LONGEST_BACKOFF = 300

Setback = Skipped | Failed | Unavailable | Paused | Postponed


def after_setback(
    setback: Setback, attempts: int, waits: int, settings: RunnerSettings, now: float
) -> dict[str, Any]:
    """The columns that change."""
    changes: dict[str, Any] = {"reason": setback.reason[:MAX_REASON]}

    def again(seconds: float, **more: Any) -> dict[str, Any]:
        return changes | {"status": RunStatus.QUEUED, "claimable_at": now + seconds} | more

    def backoff(times: int) -> float:
        return float(min(settings.first_retry * 2 ** (times - 1), _LONGEST_BACKOFF))

    match setback:
        case Skipped():
            return changes | {"status": RunStatus.SKIPPED}
        case Paused():
            return again(0, attempts=attempts - 1)
        case Postponed(_, seconds):
            return again(seconds, attempts=attempts - 1)
        case Unavailable(_, error, retry_after):
            changes |= {"error": error[:MAX_ERROR], "waits": waits + 1}
            if waits + 1 < MAX_WAITS:
                return again(max(retry_after or 0, backoff(waits + 1)))
        case Failed(_, error, may_retry):
            changes["error"] = error[:MAX_ERROR]
            if may_retry and attempts - waits < settings.max_attempts:
                return again(backoff(attempts - waits))
    return changes | {"status": RunStatus.FAILED}
