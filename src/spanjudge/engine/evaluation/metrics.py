"""Prometheus's counts of attempts and scores, for queued and inline runs alike."""

from collections.abc import Iterable, Mapping
from multiprocessing import current_process

from prometheus_client import Counter, Summary, disable_created_metrics

from spanjudge.catalog import Attachment
from spanjudge.store.engine.annotations import Verdict

_OUTCOMES = ("scored", "reused", "skipped", "failed", "unavailable", "paused", "postponed")

disable_created_metrics()  # type: ignore[no-untyped-call]
_LABELS = ["project", "attachment", "worker"]  # The workers of one server are scraped as one.
_ATTEMPTS = Counter(
    "spanjudge_attempts", "Attempts at runs, by how they ended", [*_LABELS, "outcome"]
)
_SCORES = Summary("spanjudge_score", "The scores of new verdicts on live traffic", _LABELS)


def count_attempts(
    attachment: Attachment, outcomes: Mapping[str, int], verdicts: Iterable[Verdict]
) -> None:
    """Call it once the attempts are committed."""
    labels = (attachment.spec.project, attachment.spec.name, current_process().name)
    for name in _OUTCOMES:  # Zeros too, so that the first failure shows as a rise.
        _ATTEMPTS.labels(*labels, name).inc(outcomes.get(name, 0))
    summaries = {name: _SCORES.labels(labels[0], name, labels[2]) for name in attachment.outputs}
    for each in (annotation for verdict in verdicts for annotation in verdict.annotations):
        if each.score is not None and each.name in summaries:
            summaries[each.name].observe(each.score)
