"""What a span, a trace and a session each are as a target: their ids, payload and readiness.

A target's container is the trace or session in whose row it is decided. A trace or a session is
its own container, and a span's is its trace.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from spanjudge.catalog import Attachment
from spanjudge.engine.targets.fragments import LocatedTarget
from spanjudge.engine.targets.payloads import PayloadReader
from spanjudge.engine.targets.pieces import has_span_under_way
from spanjudge.engine.targets.quiet_period import quiet_period
from spanjudge.extraction import Payload, TracePayload
from spanjudge.store.engine.targets import Part, Target, TargetType
from spanjudge.store.engine.traffic import ContainerRow, SessionRow, TraceRow


class TargetKind(ABC):
    """The defaults are those of a target that is its own container."""

    name: ClassVar[TargetType]
    row_type: ClassVar[type[TraceRow] | type[SessionRow]]
    is_container: ClassVar[bool] = True

    @abstractmethod
    def enclosing(self, target: Target) -> Target:
        """Returns the target of this kind that is or holds `target`, with only its own ids."""

    def count_in(self, row: ContainerRow) -> int:
        return 1

    def target_at(self, row: ContainerRow, index: int) -> Target:
        """Returns one of the row's targets. It names no content until `with_content` adds that."""
        return row.target()

    def targets_in(self, row: ContainerRow) -> list[Target]:
        return [self.target_at(row, index) for index in range(self.count_in(row))]

    def with_content(self, target: Target, container: Target, revision: int = 0) -> Target:
        """Adds the fragments that a run must read. With `revision`, a span reads only that one."""
        return container

    def reads_container(self, attachment: Attachment) -> bool:
        """Whether the evaluator's input can change when the container gets new spans."""
        return True

    @abstractmethod
    def payload(self, reader: PayloadReader, located: LocatedTarget) -> Payload: ...

    def payload_within(self, container: Payload, target: Target) -> Payload | None:
        """Returns None for a span that was cut from its trace."""
        return container

    def payloads_within(self, container: Payload) -> Sequence[Payload]:
        return [container]

    def awaited(self, row: ContainerRow, attachment: Attachment) -> str | None:
        """Names what the row is known to lack, and so waits longer for."""
        # A trace whose root has ended has its answer, and a child may never end.
        if has_span_under_way(row, only_root=self.is_container):
            return "a span to end"
        needs_root = self.is_container or attachment.waits_for_trace
        return "the root span" if needs_root and not row.has_root else None

    def quiet_needed(self, row: ContainerRow, attachment: Attachment, resumptions: int) -> float:
        """Returns the seconds with no new span after which the row's targets are ready."""
        is_paid = bool(resumptions and attachment.judge and self.reads_container(attachment))
        is_whole = self.awaited(row, attachment) is None
        return quiet_period(attachment.spec, is_whole, resumptions, is_paid=is_paid)

    def ready_at(
        self, row: ContainerRow, attachment: Attachment, waiting_since: float, resumptions: int
    ) -> float:
        """Returns the watermark at which the row is quiet enough, or has waited for `max_wait`."""
        quiet_at = row.last_arrival + self.quiet_needed(row, attachment, resumptions)
        return min(quiet_at, waiting_since + attachment.spec.max_wait)


class _Trace(TargetKind):
    name = "trace"
    row_type = TraceRow

    def enclosing(self, target: Target) -> Target:
        return Target(target.project, "trace", target.trace_id)

    def payload(self, reader: PayloadReader, located: LocatedTarget) -> Payload:
        return reader.trace(located)


class _Session(TargetKind):
    name = "session"
    row_type = SessionRow

    def enclosing(self, target: Target) -> Target:
        return Target(target.project, "session", session_id=target.session_id)

    def payload(self, reader: PayloadReader, located: LocatedTarget) -> Payload:
        return reader.session(located)


class _Span(TargetKind):
    name = "span"
    row_type = TraceRow
    is_container = False

    def enclosing(self, target: Target) -> Target:
        return Target(target.project, "span", target.trace_id, target.span_id)

    def count_in(self, row: ContainerRow) -> int:
        assert isinstance(row, TraceRow)
        return row.span_count

    def target_at(self, row: ContainerRow, index: int) -> Target:
        assert isinstance(row, TraceRow)
        return row.span_target(row.span_id_at(index))

    def with_content(self, target: Target, container: Target, revision: int = 0) -> Target:
        if not revision:
            return target._replace(parts=container.parts)
        return target._replace(parts=(Part(container.parts[0].trace_row, revision, revision),))

    def reads_container(self, attachment: Attachment) -> bool:
        """Other spans do not change a span, but `extraction` fields may come from them."""
        return bool(attachment.span_searches)

    def payload(self, reader: PayloadReader, located: LocatedTarget) -> Payload:
        return reader.span(located)

    def payload_within(self, container: Payload, target: Target) -> Payload | None:
        assert isinstance(container, TracePayload)
        return container.span_by_id(target.span_id or "")

    def payloads_within(self, container: Payload) -> Sequence[Payload]:
        assert isinstance(container, TracePayload)
        return container.spans


SPAN, TRACE, SESSION = _Span(), _Trace(), _Session()
KINDS: Mapping[TargetType, TargetKind] = {kind.name: kind for kind in (TRACE, SPAN, SESSION)}
