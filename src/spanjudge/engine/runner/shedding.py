"""Load shedding, for when runs arrive faster than an evaluator can take them.

The rate of the waiting runs is lowered until they fit, so what is judged stays a fair sample.
"""

from functools import partial

from spanjudge.catalog import CatalogSnapshot
from spanjudge.config import RunnerSettings
from spanjudge.engine.runner.recording import RunResult, record
from spanjudge.runtime.context import Context
from spanjudge.runtime.outcomes import Skipped
from spanjudge.store import Transaction
from spanjudge.store.engine import run_backlogs, runs

SHED = "shed: more runs were waiting than runner.max_backlog allows"
INTERVAL_SECONDS = 2

_KEPT_SHARE = 0.9
_RUNS_PER_STEP = 5000


async def shed_load(context: Context) -> bool:
    """Returns True if it shed any run."""
    database, most = context.database, context.topology.runner.max_backlog
    async with database.read() as tx:
        catalog = await context.catalog.current(tx)
        bounded = [key for key, each in catalog.by_id.items() if not each.resolved.is_built_in]
        backlogs = await run_backlogs.read(tx, bounded)
    over = [key for key, each in backlogs.items() if each.runs > most]
    return any([await database.write(partial(_shed, context, key)) for key in over])


async def _shed(context: Context, attachment_id: int, tx: Transaction) -> bool:
    keep = max(int(context.topology.runner.max_backlog * _KEPT_SHARE), 1)
    shed = await run_backlogs.downsample(tx, attachment_id, keep, _RUNS_PER_STEP)
    await skip_queued(tx, shed, SHED, context.topology.runner, context.catalog.latest)
    return bool(shed)


async def skip_queued(
    tx: Transaction, ids: list[int], reason: str, settings: RunnerSettings, catalog: CatalogSnapshot
) -> None:
    """Ends locked runs just as a runner would, so that funnels and old verdicts follow."""
    leased = [run._replace(attempts=run.attempts - 1) for run in await runs.lease(tx, ids, 0)]
    results = [RunResult(run, Skipped(reason)) for run in leased]
    await record(tx, results, settings, catalog)
