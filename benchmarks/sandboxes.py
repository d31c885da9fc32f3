"""Code evaluations per CPU-second, counting this process and the sandboxes' workers.

Each evaluation counts the words of a 1 KB answer with the starter source. Calls are made as the
runner makes them, many at once. Building and starting the sandbox are left out.
"""

import asyncio
import time
from collections.abc import Iterator

import psutil

from benchmarks.figures import BenchmarkError, Figure, against_f
from benchmarks.processes import cpu_seconds
from benchmarks.rig import Rig
from benchmarks.yardstick import Yardstick
from spanjudge.evals.code import (
    PYTHON_STARTER,
    TYPESCRIPT_STARTER,
    CodeEvaluator,
    Language,
    Sandboxes,
)

SOURCES: dict[Language, str] = {"python": PYTHON_STARTER, "typescript": TYPESCRIPT_STARTER}
ANSWER = "The parcel left our depot on Monday and should reach you soon. " * 16
_EVALUATIONS = 20_000
_AT_ONCE = 200


def code_evaluations(rig: Rig) -> Iterator[Figure]:
    for language in SOURCES:
        yardstick = rig.yardstick()
        speed = asyncio.run(_measure(language, rig.scaled(_EVALUATIONS, least=_AT_ONCE), yardstick))
        yield against_f(f"Code evaluator in {language}", speed, "evaluations", yardstick.f)


async def _measure(language: Language, evaluations: int, yardstick: Yardstick) -> float:
    services = psutil.Process().children()
    async with Sandboxes() as sandboxes:
        await sandboxes.prepare(language, lambda _progress: None)
        judge = CodeEvaluator("words", SOURCES[language], language, sandboxes=sandboxes)
        await judge.check()

        def used() -> float:
            workers = (each for each in psutil.Process().children() if each not in services)
            return time.process_time() + sum(cpu_seconds(each.pid) for each in workers)

        before, in_passes = used(), 0.0
        for first in range(0, evaluations, _AT_ONCE):
            in_passes += yardstick.time_a_pass()
            numbers = range(first, min(first + _AT_ONCE, evaluations))
            calls = (judge.async_evaluate({"output": f"{ANSWER}{each}"}) for each in numbers)
            if any(score.label != "fits" for [score] in await asyncio.gather(*calls)):
                raise BenchmarkError(f"Wrong: the {language} starter did not say 'fits'.")
        return evaluations / (used() - before - in_passes)
