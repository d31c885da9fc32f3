"""Measures how CPU grows with the size of one trace or session, and what others notice of it.

Each shape goes to a fresh server at one size and at ten times that, while another project sends a
span four times a second. The CPU time includes that project and the server's idle work.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import count
from typing import Any, NamedTuple

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from benchmarks import judges
from benchmarks.deployment import PROTOBUF, Deployment
from benchmarks.figures import BenchmarkError, Figure, under
from benchmarks.firehose import APOLOGY, BATCH, PROJECT
from benchmarks.processes import peak_megabytes
from benchmarks.rig import Rig
from tests.traffic import request, span

_MOST_GROWTH = 15
_MEGABYTES = 700
_ANSWER_SECONDS = 2
_PROBE_SECONDS = 0.25
_STEP_SECONDS = 0.7
"""Longer than `idle` and a heartbeat of the watermark, so that each step is taken for the last."""
_SPANS_PER_STEP = 20
_HISTORY = 250
_MESSAGE = "Where is the parcel that I ordered last week, and when will it come? " * 11


class Shape(NamedTuple):
    name: str
    size: int
    """The smaller of the two."""
    attachments: list[dict[str, Any]]
    send: Callable[[Deployment, int, int], None]
    """Takes the size, and the number of the first trace."""
    apologies: Callable[[int], dict[str, int]]
    """For a size, how many verdicts of each attachment must find the apology."""


def _contains(name: str, target: str, text: str = "output", **more: Any) -> dict[str, Any]:
    mapping = {"path_mapping": {"text": text}, "literal_mapping": {"words": APOLOGY}}
    entry = {"project": PROJECT, "name": name, "evaluator": "contains", "target": target}
    return entry | {"idle": "1s", "input_mapping": mapping} | more


def _call(trace: int, number: int, messages: int = 0) -> Span:
    attributes = {"llm.token_count.total": "100"}
    for index in range(messages):
        prefix = f"llm.input_messages.{index}.message"
        attributes[f"{prefix}.role"] = "assistant" if index % 2 else "user"
        attributes[f"{prefix}.content"] = f"{index}. {_MESSAGE}"
    return span(trace, number, 1, kind="LLM", output=APOLOGY, attributes=attributes)


def _requests(spans: Iterable[Span]) -> list[bytes]:
    spans = list(spans)
    return [request(*spans[at : at + BATCH], project=PROJECT) for at in range(0, len(spans), BATCH)]


def _flat_trace(server: Deployment, size: int, trace: int) -> None:
    calls = (_call(trace, number) for number in range(2, size + 1))
    server.send(_requests([*calls, span(trace, 1, output=APOLOGY)]))


def _growing_trace(server: Deployment, size: int, trace: int) -> None:
    server.send(_requests([span(trace, 1, output=APOLOGY)]))
    for first in range(2, 2 + size * _SPANS_PER_STEP, _SPANS_PER_STEP):
        server.send(_requests(_call(trace, n) for n in range(first, first + _SPANS_PER_STEP)))
        time.sleep(_STEP_SECONDS)


def _chat(server: Deployment, size: int, first: int) -> None:
    """Each prompt repeats the history. Only the middle turn has the apology."""

    def turn(trace: int) -> bytes:
        output = APOLOGY if trace == first + size // 2 else "Tomorrow."
        root = span(trace, 1, output=output, session=f"chat-{first}")
        return request(root, _call(trace, 2, messages=_HISTORY), project=PROJECT)

    server.send(map(turn, range(first, first + size)))
    server.wait_until_done(None)
    # Parsing hundreds of megabytes here would hold up the thread that times the other project.
    with server.client.stream("GET", f"/v1/projects/{PROJECT}/sessions/chat-{first}") as reply:
        received = sum(map(len, reply.raise_for_status().iter_bytes()))
    if received < size * _HISTORY * len(_MESSAGE):
        raise BenchmarkError(f"Wrong: the session's {received:,} bytes cannot hold its prompts.")


def _burst(server: Deployment, size: int, first: int) -> None:
    """Agents' traces of 1.3 MB."""

    def trace(number: int) -> bytes:
        tool = span(number, 2, 1, kind="TOOL", attributes={"tool.name": "track"})
        calls = (_call(number, n, messages=50) for n in range(3, 33))
        return request(span(number, 1, output=APOLOGY), tool, *calls, project=PROJECT)

    server.send(map(trace, range(first, first + size)))


_JUDGE = {
    "evaluator": "apology",
    "extraction": {"answer": {"spans": "parent_id is None"}},
    "input_mapping": {"path_mapping": {"text": "answer"}},
    "budget": {"calls_per_day": 10**8},
}
_SHAPES = (
    Shape(
        "Spans of a trace",
        2000,
        [_contains("costly", "span", filter="cumulative_token_count.total > 1000")],
        _flat_trace,
        lambda size: {"costly": size > 11},
    ),
    Shape(
        "Steps of a growing trace",
        10,
        [
            _contains("steps", "span", filter="root.name == 'span-1'", idle="100ms"),
            _contains("whole", "trace", filter="llm_call_count > 0", idle="100ms"),
        ],
        _growing_trace,
        lambda size: {"steps": 1 + size * _SPANS_PER_STEP, "whole": 1},
    ),
    Shape(
        "Turns of a chat",
        50,
        [_contains("chat", "session", "turns[*].output", filter="num_traces > 0", idle="5s")],
        _chat,
        lambda size: {"chat": 1},
    ),
    Shape(
        "Judged spans of a trace",
        500,
        [_contains("each", "span"), _contains("judged", "span", **_JUDGE)],
        _flat_trace,
        lambda size: {"each": size, "judged": size},
    ),
    Shape(
        "Large traces in a burst",
        25,
        [_contains("tools", "trace", filter="len(tool_calls) > 0 and output is not None")],
        _burst,
        lambda size: {"tools": size},
    ),
)

Place = Callable[[], AbstractContextManager[dict[str, Any]]]


class _Cost(NamedTuple):
    cpu_seconds: float
    megabytes: float
    slowest_answer: float


def on_sqlite(rig: Rig) -> Iterator[Figure]:
    yield from _measure(rig, rig.on_sqlite)


def on_postgres(rig: Rig) -> Iterator[Figure]:
    yield from _measure(rig, rig.on_postgres)


def _measure(rig: Rig, place: Place) -> Iterator[Figure]:
    with judges.mock_provider(answer_seconds=0.02) as provider:
        settings = {"providers": {"openai": {"base_url": provider.recv(), "api_key": "none"}}}
        for shape in _SHAPES:
            size = rig.scaled(shape.size, least=1)
            small, large = (_cost(rig, place, settings, shape, n) for n in (size, 10 * size))
            growth = large.cpu_seconds / small.cpu_seconds
            measure = f"{shape.name}, {size:,} and {10 * size:,}"
            result = f"{small.cpu_seconds:.2f} and {large.cpu_seconds:.2f} CPU-s"
            goal = f"<= {_MOST_GROWTH}"
            yield Figure(
                measure, growth, result, f"{growth:.1f} times", goal, growth <= _MOST_GROWTH
            )
            yield under("  peak memory", large.megabytes, _MEGABYTES, "MB")
            slowest = max(small.slowest_answer, large.slowest_answer)
            yield under("  another project's slowest request", slowest, _ANSWER_SECONDS, "s", 2)


def _cost(rig: Rig, place: Place, settings: dict[str, Any], shape: Shape, size: int) -> _Cost:
    catalog = {"attachments": shape.attachments, **judges.CATALOG}
    with place() as topology, rig.serve(topology | settings, **catalog) as server:
        shape.send(server, 1, 1)  # So that what is done only once is not counted.
        before = sum(server.wait_until_done(None))
        with _another_project(server) as answers:
            shape.send(server, size, 2)
            used = sum(server.wait_until_done(None)) - before
        megabytes = peak_megabytes(server.pid)
        found = Counter(each["name"] for each in server.annotations() if each["score"] == 1)
    if found != (right := Counter(shape.apologies(1)) + Counter(shape.apologies(size))):
        raise BenchmarkError(f"Wrong: {shape.name} gave {dict(found)} for {dict(right)}.")
    return _Cost(used, megabytes, max(answers))


@contextmanager
def _another_project(server: Deployment) -> Iterator[list[float]]:
    """Sends a span four times a second, and lists how long each answer took."""
    answers: list[float] = []
    ended = threading.Event()

    def probe() -> None:
        for number in count(1):
            body, began = request(span(number, 1), project="another"), time.monotonic()
            server.client.post("/v1/traces", content=body, headers=PROTOBUF).raise_for_status()
            answers.append(time.monotonic() - began)
            if ended.wait(_PROBE_SECONDS):
                return

    with ThreadPoolExecutor(1) as thread:
        probing = thread.submit(probe)
        try:
            yield answers
        finally:
            ended.set()
        probing.result()
