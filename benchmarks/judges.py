"""How near one runner comes to keeping a slow mock provider full."""

import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

from benchmarks import firehose, truth
from benchmarks.figures import BenchmarkError, Figure, plain, share
from benchmarks.rig import Rig

_CALLS = 8000
_AT_ONCE = 200
_ANSWER_SECONDS = 0.5
CATALOG = {
    "prompts": [
        {
            "name": "apology",
            "model": "gpt-6-luna",
            "messages": [{"role": "user", "content": "Is this an apology?\n{{text}}"}],
        }
    ],
    "evaluators": [
        {
            "name": "apology",
            "kind": "llm",
            "prompt": "apology",
            "output": {"choices": {"sorry": 1, "plain": 0}},
        }
    ],
}


def judge_calls(rig: Rig) -> Iterator[Figure]:
    """From the first call's start to the last call's end, as the provider sees them."""
    calls = rig.scaled(_CALLS // _AT_ONCE, least=1) * _AT_ONCE
    bodies = list(firehose.requests(traces := calls // 2))
    attachment = truth.attachments(1)[0] | {
        "evaluator": "apology",
        "input_mapping": {"path_mapping": {"text": "output"}},
        "budget": {"calls_per_day": 10**8},
    }
    with mock_provider(_ANSWER_SECONDS) as provider, rig.on_sqlite() as topology:
        settings = {"base_url": provider.recv(), "api_key": "none", "max_concurrency": _AT_ONCE}
        topology |= {"providers": {"openai": settings}, "runner": {"max_backlog": calls}}
        with rig.serve(topology, attachments=[attachment], **CATALOG) as server:
            before = sum(server.cpu_seconds())
            server.send(bodies)
            cpu = sum(server.wait_until_done(spans := traces * firehose.SPANS_PER_TRACE)) - before
            server.check([x for x in truth.expected(bodies, 1) if x.name == "span"], spans)
        provider.send("report")
        starts, most = provider.recv()
    if len(starts) != calls:
        raise BenchmarkError(f"Wrong: the provider got {len(starts):,} calls for {calls:,} spans.")
    rate = calls / (starts[-1] + _ANSWER_SECONDS - starts[0])
    part = rate / (_AT_ONCE / _ANSWER_SECONDS)
    yield share("Judge calls, 500 ms each, 200 at once", f"{rate:,.0f} calls/s", part, "ideal", 0.9)
    yield Figure("  the most in flight", most, str(most), "", f"<= {_AT_ONCE}", most <= _AT_ONCE)
    yield plain("  CPU a call, intake included", 1000 * cpu / calls, "ms", digits=2)


@contextmanager
def mock_provider(answer_seconds: float) -> Iterator[Connection]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=_answer_calls, args=[theirs, answer_seconds]
    )
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.terminate()
        process.join()


def _answer_calls(benchmark: Connection, answer_seconds: float) -> None:
    """Sends its URL; and when asked, the time of each call and the most that were in flight."""
    from tests.fake_provider import Answer, FakeProvider, Received, verdict

    starts = []

    def respond(request: Received) -> Answer:
        starts.append(time.monotonic())
        return verdict("sorry" if firehose.APOLOGY in request.text else "plain")

    with FakeProvider() as provider:
        provider.respond, provider.delay = respond, answer_seconds
        benchmark.send(provider.url)
        benchmark.recv()
        benchmark.send((starts, provider.most_in_flight))
