"""The stream processors of one process, and the loops that each role runs."""

from collections.abc import Iterator
from functools import partial

from spanjudge.config import Role
from spanjudge.engine.intake import intake, watermarks
from spanjudge.engine.intake.intake import Intake
from spanjudge.engine.intake.watermarks import DroppedTopics
from spanjudge.engine.readiness import readiness
from spanjudge.engine.readiness.readiness import Readiness
from spanjudge.engine.runner import shedding
from spanjudge.engine.runner.budgets.accounts import BudgetAccounts
from spanjudge.engine.runner.runner import Runner
from spanjudge.engine.runner.shedding import LoadShedder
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
from spanjudge.runtime.context import Context
from spanjudge.runtime.loops import Work


class Processors:
    """They share nothing but the database. Making them starts nothing."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.intake = Intake(context)
        self.readiness = Readiness(context)
        self.budgets = BudgetAccounts(context.database)
        self.runner = Runner(context, self.budgets, self.intake)
        self.experiments = ExperimentRunner(context, self.budgets)
        self.backfiller = Backfiller(context)
        self.feedback = FeedbackWriter(context)
        self.triggers = TriggerProcessor(context)
        self.alerts = AlertChecker(context)
        self.shedder = LoadShedder(context)
        self.sweeper = RetentionSweeper(context)
        self.dropped_topics = DroppedTopics(context)

    def background_work(self) -> Iterator[Work]:
        """What this process's roles keep doing until they are cancelled."""
        context = self.context
        roles, repeat = context.topology.roles, context.scheduler.repeat
        if Role.INTAKE in roles:
            yield partial(repeat, self.intake.report_listening, intake.HEARTBEAT_SECONDS)
            yield partial(repeat, self.dropped_topics.step, watermarks.POLL_SECONDS)
        if Role.READINESS in roles:
            yield partial(
                repeat, self.readiness.step, readiness.POLL_SECONDS, context.scheduler.targets_due
            )
            yield partial(repeat, self.backfiller.step, backfill.POLL_SECONDS)
            yield partial(repeat, self.feedback.join_early, posting.POLL_SECONDS)
            yield partial(repeat, self.feedback.follow_targets, dimensions.POLL_SECONDS)
            yield partial(repeat, self.triggers.step, revisits.POLL_SECONDS)
            yield partial(repeat, self.alerts.step, checker.POLL_SECONDS)
            yield partial(repeat, self.shedder.step, shedding.INTERVAL_SECONDS)
            yield partial(repeat, self.sweeper.step, sweeper.POLL_SECONDS)
            yield partial(repeat, partial(erasing.finish_erasures, context), erasing.POLL_SECONDS)
        if Role.RUNNER in roles:
            yield self.runner.run
            yield self.experiments.run

    async def aclose(self) -> None:
        await self.runner.aclose()
