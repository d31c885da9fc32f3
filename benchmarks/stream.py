"""A firehose too large to hold: prepared bytes are sent again and again with new ids and times.

Half of each trace's spans leave at once. The rest, with the root, leave `open_traces` traces later.
"""

import hashlib
import itertools
import random
import time
from collections.abc import Iterator

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span

from benchmarks import firehose
from benchmarks.truth import Outline

_HALF = firehose.SPANS_PER_TRACE // 2
_PREPARED = 1000  # A multiple of 20, so that a trace's number still says what is in it.
_PLACES = [b"%d" % place for place in range(firehose.SPANS_PER_TRACE)]
_PLAN, _FINAL_ANSWER = b"0", b"5"
# A trace is shorter than 2^32 ns, so only the upper four bytes of its times need to change.
_TICK = 2**32
_MARKS = {b"tick": b"\xfe\xed\xfa\xce", b"session": b"s-#########"}


class Stream:
    def __init__(
        self, traces: int, open_traces: int, period: range | None = None, seed: int = 0
    ) -> None:
        """The traces begin evenly over `period`, in seconds since 1970, or the last hour.

        Streams whose seeds, from 0 to 9, differ share no id.
        """
        self.traces, self.open_traces, self._seed = traces, open_traces, seed
        period = period or range(int(time.time()) - 3600, int(time.time()))
        self._origin, self._gap = period.start * 10**9, len(period) * 10**9 // traces
        rng = random.Random(0)
        writer, session = firehose.Writer(rng), _MARKS[b"session"].decode()
        start = int.from_bytes(_MARKS[b"tick"], "little") * _TICK
        self._prepared = [
            _templates(firehose.trace(rng, writer, number, session, start))
            for number in range(_PREPARED)
        ]

    def requests(self) -> Iterator[bytes]:
        halves, empty = self._halves(), firehose.export_request([])
        while spans := b"".join(itertools.islice(halves, firehose.BATCH // _HALF)):
            request = ExportTraceServiceRequest.FromString(empty)
            request.resource_spans[0].scope_spans[0].MergeFromString(spans)
            yield request.SerializeToString()

    def outlines(self) -> Iterator[Outline]:
        for values in map(self._values, range(self.traces)):
            calls = (values[_PLAN].hex(), values[_FINAL_ANSWER].hex())
            yield Outline(values[b"trace"].hex(), values[b"session"].decode(), *calls)

    def _halves(self) -> Iterator[bytes]:
        for step in range(self.traces + self.open_traces):
            for half, number in enumerate((step, step - self.open_traces)):
                if 0 <= number < self.traces:
                    yield self._prepared[number % _PREPARED][half] % self._values(number)

    def _values(self, number: int) -> dict[bytes, bytes]:
        """The ids are as scattered as real ones, which is what makes a large index slow."""
        noise = hashlib.shake_128(bytes([self._seed]) + number.to_bytes(7)).digest(80)
        return {place: noise[8 * n : 8 * n + 8] for n, place in enumerate(_PLACES)} | {
            b"trace": noise[-16:],
            b"session": b"s-%d%08d" % (self._seed, number // firehose.TRACES_PER_SESSION),
            b"tick": ((self._origin + number * self._gap) // _TICK).to_bytes(4, "little"),
        }


def _templates(spans: list[Span]) -> list[bytes]:
    """Each half, serialized, for `%` to fill with values that are as long as those they replace."""
    marks = _MARKS | {place: span.span_id for place, span in zip(_PLACES, spans, strict=True)}
    marks[b"trace"] = spans[0].trace_id
    templates = []
    for half in (spans[:_HALF], spans[_HALF:]):
        template = ScopeSpans(spans=half).SerializeToString().replace(b"%", b"%%")
        for name, mark in marks.items():
            template = template.replace(mark.replace(b"%", b"%%"), b"%%(%b)b" % name)
        templates.append(template)
    return templates
