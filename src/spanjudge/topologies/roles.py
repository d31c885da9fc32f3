"""The stream processors of one process, and the loops that each role runs."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import partial

from spanjudge.config import Role
from spanjudge.engine.annotations import rollups
from spanjudge.engine.intake import intake, watermarks
from spanjudge.engine.intake.intake import Intake
from spanjudge.engine.intake.watermarks import DroppedTopics
from spanjudge.engine.readiness import readiness
from spanjudge.engine.readiness.readiness import Readiness
from spanjudge.engine.runner import shedding
from spanjudge.engine.runner.budgets.reservations import BudgetAccounts
from spanjudge.engine.runner.runner import Runner
from spanjudge.features.alerts import checker
from spanjudge.features.alerts.checker import AlertChecker
from spanjudge.features.backfill import backfill
from spanjudge.features.experiments.runner import ExperimentRunner
from spanjudge.features.feedback import dimensions, early
from spanjudge.features.retention import erasing, merging, moving, sweeper
from spanjudge.features.retention.sweeper import RetentionSweeper
from spanjudge.features.search import summaries
from spanjudge.features.status.destinations import HEARTBEAT_SECONDS
from spanjudge.features.triggers import revisits
from spanjudge.features.users import older_traces
from spanjudge.runtime.context import Context
from spanjudge.runtime.loops import BackgroundLoop, repeat
from spanjudge.sinks import registry, relay
from spanjudge.sinks.registry import DestinationRegistry


class Processors:
    """The processors share nothing but the database. Making them starts nothing."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.intake = Intake(context)
        self.readiness = Readiness(context)
        self.budgets = BudgetAccounts(context.database)
        self.runner = Runner(context, self.budgets, self.intake)
        self.experiments = ExperimentRunner(context, self.budgets)
        self.alerts = AlertChecker(context)
        self.sweeper = RetentionSweeper(context)
        self.dropped_topics = DroppedTopics(context)

    def loops_by_role(self, read_topics: list[BackgroundLoop]) -> dict[Role, list[BackgroundLoop]]:
        """What each role runs until it is cancelled. A loop is a step and its polling interval."""
        context, scheduler = self.context, self.context.scheduler

        def loop(
            step: Callable[[], Awaitable[object]], seconds: float, wake: asyncio.Event | None = None
        ) -> BackgroundLoop:
            return partial(scheduler.repeat, step, seconds, wake)

        for_objects = [
            loop(partial(moving.move_segments, context), moving.POLL_SECONDS),
            loop(partial(moving.delete_orphans, context), moving.ORPHANS_POLL_SECONDS),
        ]
        return {
            Role.INTAKE: [
                loop(self.intake.report_listening, intake.HEARTBEAT_SECONDS),
                loop(self.dropped_topics.step, watermarks.POLL_SECONDS),
                *read_topics,
            ],
            Role.READINESS: [
                loop(self.readiness.step, readiness.POLL_SECONDS, wake=scheduler.targets_due),
                loop(partial(backfill.advance_backfills, context), backfill.POLL_SECONDS),
                loop(partial(early.join_early_feedback, context), early.POLL_SECONDS),
                loop(partial(dimensions.refresh_dimensions, context), dimensions.POLL_SECONDS),
                loop(partial(revisits.process_revisits, context), revisits.POLL_SECONDS),
                loop(partial(self.alerts.step, on_traffic=False), checker.POLL_SECONDS),
                loop(partial(self.alerts.step, on_traffic=True), checker.POLL_SECONDS),
                loop(partial(shedding.shed_load, context), shedding.INTERVAL_SECONDS),
                loop(partial(rollups.merge_shards, context.database), rollups.MERGE_SECONDS),
                loop(summaries.Summariser(context).step, summaries.POLL_SECONDS),
                loop(self.sweeper.step, sweeper.POLL_SECONDS),
                loop(partial(merging.merge_segments, context.database), merging.POLL_SECONDS),
                loop(partial(erasing.finish_erasures, context), erasing.POLL_SECONDS),
                loop(partial(older_traces.index_in_background, context), older_traces.POLL_SECONDS),
                *(for_objects if context.objects else ()),
            ],
            Role.RUNNER: [self.runner.run, self.experiments.run],
            Role.WEB: [],  # It only answers requests.
        }

    async def aclose(self) -> None:
        await self.runner.aclose()


def outbox_loops(
    destinations: DestinationRegistry, roles: Collection[Role]
) -> Iterator[BackgroundLoop]:
    """A process sends to every sink and webhook in its topology, whatever its roles."""
    if destinations.relays:
        yield partial(repeat, destinations.register, HEARTBEAT_SECONDS)
    for each in destinations.relays:
        yield partial(repeat, each.step, relay.POLL_SECONDS, each.wake)
    if Role.READINESS in roles:
        yield partial(repeat, destinations.sweep, registry.SWEEP_SECONDS)
