"""Which annotations do a target's trigger and filter see?"""

from collections.abc import Iterable, Iterator, Sequence

from spanjudge.catalog import Selector
from spanjudge.selection.scope import Annotations
from spanjudge.store import Transaction
from spanjudge.store.engine import revisits, traffic
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.targets import Target, TargetType
from spanjudge.store.engine.traffic import SessionRow, TraceRow, split_ids

AnyRow = TraceRow | SessionRow


class TargetAnnotations:
    """Those of some targets that some attachments read."""

    def __init__(self, annotations: Iterable[Annotation] = ()) -> None:
        self._by_target: dict[tuple[str, str], list[Annotation]] = {}
        for each in annotations:
            self._by_target.setdefault((each.project, each.target_key), []).append(each)

    @classmethod
    async def read(
        cls, tx: Transaction, readers: Iterable[tuple[Selector, AnyRow]]
    ) -> "TargetAnnotations":
        """Those of all the targets in each row."""
        return await cls.read_on(tx, ((x, targets_in(row, x.spec.target)) for x, row in readers))

    @classmethod
    async def read_on(
        cls, tx: Transaction, readers: Iterable[tuple[Selector, Iterable[Target]]]
    ) -> "TargetAnnotations":
        """It runs no statement for attachments that read no annotation."""
        wanted: dict[TargetType, tuple[set[str], set[str]]] = {}
        for attachment, targets in readers:
            if attachment.reads:
                keys, names = wanted.setdefault(attachment.spec.target, (set(), set()))
                keys.update(each.key for each in targets)
                names.update(attachment.reads)
        found = [await revisits.annotations_on(tx, kind, *each) for kind, each in wanted.items()]
        return cls(each for some in found for each in some)

    @classmethod
    async def read_within(
        cls, tx: Transaction, attachment: Selector, wholes: Sequence[Target]
    ) -> "TargetAnnotations":
        """`wholes` are traces or sessions."""
        if not attachment.reads:
            return cls()
        if (kind := attachment.spec.target) != "span":
            keys = (each.key for each in wholes)
            return cls(await revisits.annotations_on(tx, kind, keys, attachment.reads))
        ids = (part.trace_row for each in wholes for part in each.parts)
        return await cls.read(tx, ((attachment, x) for x in await traffic.load(tx, TraceRow, ids)))

    def on(self, target: Target) -> Sequence[Annotation]:
        return self._by_target.get((target.project, target.key), ()) if self._by_target else ()


def targets_in(row: AnyRow, kind: TargetType) -> Iterator[Target]:
    if isinstance(row, TraceRow) and kind == "span":
        return map(row.span_target, split_ids(row.span_ids))
    return iter([row.target()])


def awaits_trigger(attachment: Selector, annotations: Iterable[Annotation]) -> bool:
    """Of several annotations with one name, any will do."""
    trigger = attachment.spec.trigger
    return trigger is not None and not any(
        trigger.is_met_by(each.name, each.label, each.score) for each in annotations
    )


def by_name(annotations: Sequence[Annotation]) -> Annotations | None:
    """For a filter. Of several with one name, a person's counts, and then the latest.

    One that is only an explanation hides no label or score.
    """
    if not annotations:
        return None
    ranked = sorted(
        annotations,
        key=lambda x: (
            (x.label, x.score) != (None, None),
            x.annotator_kind == "HUMAN",
            x.updated_at,
            x.id,
        ),
    )
    return {
        each.name: {"label": each.label, "score": each.score, "explanation": each.explanation}
        for each in ranked
    }
