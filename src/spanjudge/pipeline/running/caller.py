"""How is an evaluator called? Within its budget, and with its trace kept."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opentelemetry.trace import NoOpTracer

from spanjudge.evals.spend import Spend
from spanjudge.otlp.spans import RawSpan
from spanjudge.pipeline.running.calls import Call
from spanjudge.pipeline.running.outcomes import (
    Failed,
    Outcome,
    Paused,
    Scored,
    outcome_of,
)
from spanjudge.pipeline.running.purse import Purse, Tab
from spanjudge.pipeline.running.tracer import EvaluationTracer
from spanjudge.pipeline.running.tracing import JudgeTraces, judge_project, trace_id_prefix
from spanjudge.store import Database, spending
from spanjudge.store.annotations import Annotation

_NO_TRACER = NoOpTracer()


@dataclass(frozen=True, slots=True)
class Attempt:
    outcome: Outcome
    spent: Spend | None = None
    sampling_rate: float | None = None
    """The rate at which it was drawn, if pacing lowered it."""
    trace_id: str | None = None
    spans: Sequence[RawSpan] = ()
    about: Annotation | None = None
    """The blank of a call that gave no verdict, by which charts date and split its failure."""


def call_in_place(call: Call) -> Attempt:
    """For a built-in, which costs less than a task would."""
    try:
        scores = call.attachment.evaluator.evaluate(call.arguments, tracer=_NO_TRACER)
        return Attempt(Scored(call.blank.filled(scores), reused=False))
    except Exception as error:
        return Attempt(outcome_of(error), about=call.blank.annotation)


class Caller:
    def __init__(self, database: Database, traces: JudgeTraces, catalog: Any = None) -> None:
        self._database = database
        self.traces = traces
        self._purses: dict[str, Purse] = {}

    def purse(self, account: str) -> Purse:
        if account not in self._purses:
            self._purses[account] = Purse(self._database, account)
        return self._purses[account]

    async def save_spending(self) -> None:
        for purse in list(self._purses.values()):
            await purse.save()

    async def call(
        self,
        call: Call,
        *,
        rho: float | None = None,
        can_wait: bool = False,
        traced: bool = True,
        confirm: Callable[[], Awaitable[None]] | None = None,
    ) -> Attempt:
        """With `rho` it is live work, which pacing may leave out.

        `confirm` is awaited before each call, and may raise to prevent it.
        """
        attachment, spec = call.attachment, call.attachment.spec
        if problem := attachment.budget_problem:
            return Attempt(Paused(problem))
        tab = None
        if attachment.budget:
            purse = self.purse(spending.account_of(attachment.id))
            live = None if rho is None else (rho, spec.sampling_rate)
            tab = Tab(purse, attachment.budget, live=live, can_wait=can_wait, confirm=confirm)
        tracer = _tracer_for(call) if traced and attachment.is_traced else None
        spans = tracer.spans if tracer else []
        try:
            if confirm:
                await confirm()
            scores = await attachment.evaluator.async_evaluate(
                call.arguments, tracer=tracer or _NO_TRACER, meter=tab
            )
            rate = _drawn_rate(call, tab)
            verdict = call.blank.filled(scores, sampling_rate=rate, judge_trace_id=_trace_id(spans))
            return Attempt(Scored(verdict, False), tab.spent if tab else None, rate, *_kept(spans))
        except Exception as error:
            outcome = outcome_of(error)
        # An outage, a pause or a skip would fill the project with traces of nothing.
        tells_something = isinstance(outcome, Failed) or (tab is not None and tab.spent.calls > 0)
        kept = _kept(spans if tells_something else [])
        spent = tab.spent if tab else None
        return Attempt(outcome, spent, _drawn_rate(call, tab), *kept, call.blank.annotation)


def _tracer_for(call: Call) -> EvaluationTracer:
    spec = call.attachment.spec
    id_prefix = trace_id_prefix(spec.project, call.blank.key.partition("/")[2])
    return EvaluationTracer(judge_project(spec.project, spec.name), id_prefix)


def _drawn_rate(call: Call, tab: Tab | None) -> float | None:
    queued: float = call.blank.annotation.metadata["sampling_rate"]
    return None if tab is None or tab.paced_rate is None else min(queued, tab.paced_rate)


def _trace_id(spans: Sequence[RawSpan]) -> str | None:
    return spans[-1].proto.trace_id.hex() if spans else None


def _kept(spans: Sequence[RawSpan]) -> tuple[str | None, Sequence[RawSpan]]:
    return _trace_id(spans), spans
