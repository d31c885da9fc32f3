"""How are files judged to the end, with the live pipeline and without touching stored data?"""

import asyncio
import math
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from pydantic import SecretStr

from spanjudge.config import Topology
from spanjudge.engine.intake.delivery import RECEIVERS
from spanjudge.engine.targets.fragments import LocatedTarget, locate_fragments
from spanjudge.engine.targets.payloads import PayloadReader
from spanjudge.extraction import Payload, TracePayload
from spanjudge.runtime.context import Context, open_context
from spanjudge.store.engine import funnels, pauses, traffic
from spanjudge.store.engine.targets import TargetType
from spanjudge.store.engine.traffic import SessionRow, TraceRow
from spanjudge.store.engine.watermarks import Watermark
from spanjudge.topologies.roles import Processors

_END_OF_INPUT = Watermark(RECEIVERS, math.inf, 0, 0, 0)
_PROGRESS_SECONDS = 0.05
_TARGETS_PER_READ = 500


@asynccontextmanager
async def scratch_topology(topology: Topology) -> AsyncIterator[Topology]:
    """The same settings, with a database that is deleted afterwards."""
    with tempfile.TemporaryDirectory(prefix="spanjudge-") as folder:
        url = SecretStr(f"sqlite:///{Path(folder) / 'scratch.db'}")
        yield topology.model_copy(update={"database_url": url, "kafka": None})


@asynccontextmanager
async def scratch_context(topology: Topology) -> AsyncIterator[Context]:
    async with scratch_topology(topology) as scratch, open_context(scratch) as context:
        yield context


async def judge_to_the_end(context: Context, on_progress: Callable[[int], None]) -> None:
    """All input is stored, so all is quiet. `on_progress` is told how many targets remain.

    It gives up on a paused attachment, since nobody is there to mend it.
    """
    async with aclosing(Processors(context)) as processors, asyncio.TaskGroup() as tasks:
        runner = tasks.create_task(processors.runner.run(catches_up=False))
        while True:
            async with context.database.read() as tx:
                by_id, paused = await funnels.read(tx), await pauses.read(tx)
            pending = sum(funnel.pending for key, funnel in by_id.items() if key not in paused)
            on_progress(pending)
            # Counted first, since the verdict that ends the count may queue a revisit.
            if await processors.triggers.step():
                continue
            if not pending:
                if await processors.runner.catch_up.step(expects_traffic=False):
                    continue
                break
            if not await processors.readiness.step([_END_OF_INPUT]):
                await asyncio.sleep(_PROGRESS_SECONDS)
        runner.cancel()


async def stored_payloads(
    context: Context, target: TargetType
) -> AsyncIterator[tuple[LocatedTarget, Payload]]:
    """The payload of every stored target of one kind, in the order of the traffic."""
    async with context.database.read() as tx:
        if target == "session":
            ids = await traffic.ids_in_traffic_order(tx, SessionRow)
        else:
            ids = await traffic.ids_in_traffic_order(tx, TraceRow)
        for start in range(0, len(ids), _TARGETS_PER_READ):
            some = ids[start : start + _TARGETS_PER_READ]
            if target == "session":
                targets = await traffic.session_targets(
                    tx, await traffic.load(tx, SessionRow, some)
                )
            else:
                targets = [row.target() for row in await traffic.load(tx, TraceRow, some)]
            with_spans = [each for each in targets if each.parts]
            for group in await locate_fragments(tx, with_spans, context.topology.limits):
                contents = await PayloadReader.read(tx, group, context.topology)
                for located in group:
                    for payload in _payloads(contents.payload(located), target):
                        yield located, payload


def _payloads(whole: Payload, target: TargetType) -> Iterator[Payload]:
    if target == "span":
        assert isinstance(whole, TracePayload)
        yield from whole["spans"]
    else:
        yield whole
