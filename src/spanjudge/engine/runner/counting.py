"""What has this process's runner done? Counters for Prometheus, which add up over replicas."""

from collections import Counter as Tally
from collections.abc import Sequence
from multiprocessing import current_process

from prometheus_client import Counter, Summary, disable_created_metrics

from spanjudge.engine.runner.recording import RunResult
from spanjudge.runtime.outcomes import Outcome, Scored

OUTCOMES = ("scored", "reused", "skipped", "failed", "unavailable", "paused", "postponed")

disable_created_metrics()  # type: ignore[no-untyped-call]
_OF = ["project", "attachment", "worker"]  # The workers of one server are scraped as one.
_ATTEMPTS = Counter("spanjudge_attempts", "Attempts at runs, by how they ended", [*_OF, "outcome"])
_SCORES = Summary("spanjudge_score", "The scores of new verdicts on live traffic", _OF)


def count_results(results: Sequence[RunResult]) -> None:
    """They are all of one attachment."""
    if not (attachment := next((each.attachment for each in results if each.attachment), None)):
        return
    names = (attachment.spec.project, attachment.spec.name, current_process().name)
    tally, scores = Tally(_name(x.attempt.outcome) for x in results), _SCORES.labels(*names)
    for name in OUTCOMES:  # Zeros too, so that the first failure shows as a rise.
        _ATTEMPTS.labels(*names, name).inc(tally[name])
    for run, _, attempt in results:
        if isinstance(outcome := attempt.outcome, Scored) and not (
            outcome.reused or run.backfill_id
        ):
            score = outcome.verdict.annotations[0].score
            if score is not None:
                scores.observe(score)


def _name(outcome: Outcome) -> str:
    is_reused = isinstance(outcome, Scored) and outcome.reused
    return "reused" if is_reused else type(outcome).__name__.lower()
