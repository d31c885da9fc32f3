"""How are the stages put together in one process?"""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any

from spanjudge.catalog import Backends, Editor, LiveCatalog, sync_built_ins
from spanjudge.config import Role, Topology
from spanjudge.engine.intake import intake, watermarks
from spanjudge.engine.intake.intake import Intake
from spanjudge.engine.intake.watermarks import DroppedTopics
from spanjudge.engine.readiness import readiness
from spanjudge.engine.readiness.readiness import Readiness
from spanjudge.engine.runner import shedding
from spanjudge.engine.runner.evaluation import Caller
from spanjudge.engine.runner.judge_traces import JudgeTraces
from spanjudge.engine.runner.runner import Runner
from spanjudge.engine.runner.shedding import LoadShedder
from spanjudge.evals import BUILT_INS, Evaluator
from spanjudge.features.alerts import checker
from spanjudge.features.alerts.checker import AlertChecker
from spanjudge.features.backfill import backfill
from spanjudge.features.backfill.backfill import Backfiller
from spanjudge.features.experiments.runner import ExperimentRunner
from spanjudge.features.feedback import dimensions, posting
from spanjudge.features.feedback.posting import FeedbackWriter
from spanjudge.features.retention import erasing, sweeper
from spanjudge.features.retention.sweeper import RetentionSweeper
from spanjudge.features.triggers import revisits
from spanjudge.features.triggers.revisits import TriggerProcessor
from spanjudge.runtime.loops import Scheduler
from spanjudge.store import Database
from spanjudge.store.migrate import migrate

Work = Callable[[], Coroutine[Any, Any, object]]


class Pipeline:
    """The stages share nothing but the database. Within a process, each also wakes the next."""

    def __init__(
        self,
        database: Database,
        topology: Topology,
        built_ins: Mapping[str, Evaluator] = BUILT_INS,
    ) -> None:
        self.database = database
        self.topology = topology
        self.pace = Scheduler()
        self.backends = Backends(topology, built_ins)
        self.editor = Editor(database, self.backends)
        self.catalog = catalog = LiveCatalog(self.backends)
        self.readiness = Readiness(database, catalog, topology, self._wake_runner)
        self.intake = Intake(
            database, catalog, topology, self.pace, self._wake_runner, self.readiness.wake.set
        )
        self.caller = Caller(database, JudgeTraces(self.intake, topology.judge_traces), catalog)
        self.runner = Runner(database, catalog, topology, self.caller, self.pace)
        self.experimenter = ExperimentRunner(
            database, catalog, self.backends, topology.runner, self.caller
        )
        self.backfiller = Backfiller(database, catalog, topology, self.readiness)
        self.feedback = FeedbackWriter(database, catalog, topology)
        self.revisitor = TriggerProcessor(database, catalog, topology, self.readiness)
        self.watch = AlertChecker(database, catalog)
        self.shedder = LoadShedder(database, catalog, topology.runner)
        self.sweeper = RetentionSweeper(database, catalog, topology.retention)
        self.dropped_topics = DroppedTopics(database, topology)

    def background_work(self) -> Iterator[Work]:
        """What this process's roles keep doing until they are cancelled."""
        roles, repeat = self.topology.roles, self.pace.repeat
        if Role.INTAKE in roles:
            yield partial(repeat, self.intake.report_listening, intake.HEARTBEAT_SECONDS)
            yield partial(repeat, self.dropped_topics.step, watermarks.POLL_SECONDS)
        if Role.READINESS in roles:
            yield partial(repeat, self.readiness.step, readiness.POLL_SECONDS, self.readiness.wake)
            yield partial(repeat, self.backfiller.step, backfill.POLL_SECONDS)
            yield partial(repeat, self.feedback.join_early, posting.POLL_SECONDS)
            yield partial(repeat, self.feedback.follow_targets, dimensions.POLL_SECONDS)
            yield partial(repeat, self.revisitor.step, revisits.POLL_SECONDS)
            yield partial(repeat, self.watch.step, checker.POLL_SECONDS)
            yield partial(repeat, self.shedder.step, shedding.INTERVAL_SECONDS)
            yield partial(repeat, self.sweeper.step, sweeper.POLL_SECONDS)
            yield partial(repeat, partial(erasing.finish_erasures, self), erasing.POLL_SECONDS)
        if Role.RUNNER in roles:
            yield self.runner.run
            yield self.experimenter.run

    async def aclose(self) -> None:
        """Ends the sandboxes' workers and the connections to providers."""
        await self.backends.aclose()
        await self.caller.traces.aclose()

    def _wake_runner(self) -> None:
        self.runner.wake.set()


async def prepare_database(database: Database) -> None:
    await migrate(database)
    await sync_built_ins(database)


@asynccontextmanager
async def open_pipeline(topology: Topology) -> AsyncIterator[Pipeline]:
    """For a command that does one thing, and so does not wait for a database that is down."""
    database = Database(topology.database)
    try:
        async with aclosing(Pipeline(database, topology)) as pipeline:
            await prepare_database(database)
            yield pipeline
    finally:
        await database.close()
