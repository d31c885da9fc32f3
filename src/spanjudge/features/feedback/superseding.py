"""Charts a verdict's labels and corrections once: all but the one that counts are stale."""

from collections import defaultdict
from collections.abc import Sequence

from spanjudge.catalog import CatalogSnapshot
from spanjudge.engine.annotations.writing import toggle_superseded
from spanjudge.features.feedback.authors import answered_target, manual_kind, precedence
from spanjudge.store import Transaction
from spanjudge.store.engine import annotation_writes, traffic
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.targets import Target
from spanjudge.store.engine.traffic import TraceRow

_ANSWERS = ("review", "correction")


async def mark_superseded(
    tx: Transaction, catalog: CatalogSnapshot, changed: Sequence[Annotation]
) -> None:
    """Call this after posted annotations are saved or removed. Most need no statement."""
    # Feedback that is no answer itself may have replaced one that had its identifier.
    if not (changed := [each for each in changed if each.identifier.startswith(_ANSWERS)]):
        return
    verdicts = set(map(_verdict_of, changed))
    judged = {target for _, target in verdicts}
    # The correction of a lifted verdict is beside that verdict, on the trace or the session.
    places = judged | {each.target for each in changed}
    trace_ids = (bytes.fromhex(each.trace_id) for each in judged if each.trace_id)
    for row in await traffic.find(tx, TraceRow, *trace_ids):
        places.add(Target(row.project, "trace", row.public_id))
        if row.session_id:
            places.add(Target(row.project, "session", session_id=row.session_id))
    answers: dict[tuple[str, Target], list[Annotation]] = defaultdict(list)
    for each in await annotation_writes.lock_posted(tx, places, {name for name, _ in verdicts}):
        is_answer = manual_kind(each.identifier, each.metadata) in _ANSWERS
        has_result = (each.label, each.score) != (None, None)
        if is_answer and has_result and each.annotator_kind == "HUMAN":
            answers[_verdict_of(each)].append(each)
    ranked = [sorted(answers[each], key=precedence) for each in verdicts]
    if mismarked := [each for own in ranked for each in own if each.stale == (each is own[-1])]:
        await toggle_superseded(tx, catalog, mismarked)


def _verdict_of(answer: Annotation) -> tuple[str, Target]:
    return answer.name, answered_target(answer.target, answer.identifier)
