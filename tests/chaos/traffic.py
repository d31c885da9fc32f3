"""The firehose in slices, which are delivered as a bad network and a careless Collector would."""

import asyncio
import itertools
import multiprocessing
import random
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from benchmarks import firehose
from benchmarks.truth import Outline

TWISTS = ("repeat", "re-batch", "reorder")
WHOLE_SESSIONS = firehose.TRACES_IN_FLIGHT * firehose.SPANS_PER_TRACE
"""After each so many spans, no trace or session is under way."""
_BATCH = 400


def digest_of(span):
    """Those of a trace's spans are added up, so their order does not matter."""
    return zlib.crc32(span.SerializeToString(deterministic=True))


class _Slicer:
    def __init__(self, traces, seed):
        self._spans = firehose.spans(traces, seed)
        self._rng = random.Random(seed)
        self._previous = []
        self._held_back = []
        self._ids = {}
        self._digests = Counter()

    def next_slice(self, size, twist):
        """What was held back comes with a later slice, and at the latest with an empty one."""
        rng, spans = self._rng, list(itertools.islice(self._spans, size))
        for span in spans:
            self._note(span)
        batch, fresh = _BATCH, spans.copy()
        if not size or rng.random() < 0.4:
            spans, self._held_back = spans + self._held_back, []
        if twist == "repeat":
            return self._remember(fresh, _batched(spans, batch) * 2)
        if twist == "re-batch":
            spans, batch = self._previous[-2000:] + spans, rng.randint(100, 300)
        if twist == "reorder":
            rng.shuffle(spans)
            self._held_back += spans[: len(spans) // 10]
            spans = spans[len(spans) // 10 :]
        return self._remember(fresh, _batched(spans, batch))

    def outlines(self):
        return [
            Outline(trace.hex(), ids["session"], ids["plan"], ids["final_answer"])
            for trace, ids in self._ids.items()
        ]

    def digests(self):
        return dict(self._digests)

    def _remember(self, fresh, bodies):
        self._previous = fresh
        return bodies

    def _note(self, span):
        self._digests[span.trace_id.hex()] += digest_of(span)
        ids = self._ids.setdefault(span.trace_id, {})
        if span.name in ("plan", "final_answer"):
            ids[span.name] = span.span_id.hex()
        elif not span.parent_span_id:
            session = next(each for each in span.attributes if each.key == "session.id")
            ids["session"] = session.value.string_value


def _batched(spans, size):
    return [firehose.export_request(spans[at : at + size]) for at in range(0, len(spans), size)]


_slicers = []


def _begin(traces, seed):
    _slicers.append(_Slicer(traces, seed))


def _call(method, *arguments):
    return getattr(_slicers[0], method)(*arguments)


class Traffic(ProcessPoolExecutor):
    """Made in a process of its own, so that the proxies never wait for it."""

    def __init__(self, traces, seed):
        super().__init__(1, multiprocessing.get_context("spawn"), _begin, (traces, seed))

    async def next_slice(self, size, twist=None):
        return await asyncio.wrap_future(self.submit(_call, "next_slice", size, twist))

    async def outlines(self):
        """Of the traces that were made so far, in the order of their numbers."""
        return await asyncio.wrap_future(self.submit(_call, "outlines"))

    async def digests(self):
        return await asyncio.wrap_future(self.submit(_call, "digests"))
