"""What does an evaluator get for one target? Extracting and mapping, for runs and previews."""

import hashlib
from collections import ChainMap
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from opentelemetry.trace import NoOpTracer

from spanjudge.catalog import Attachment, LiveCatalog
from spanjudge.engine.annotations.verdicts import AnnotationTemplate, SampleInfo, template_for
from spanjudge.engine.runner.budgets.accounts import (
    BudgetAccounts,
    Priority,
    SpendMeter,
    amount_of,
)
from spanjudge.engine.runner.budgets.pacing import (
    SHARE_AT_RISK,
    budget_owner,
    share_used,
    shared_budget,
)
from spanjudge.engine.runner.judge_traces import (
    EvaluationTracer,
    is_judge_project,
    judge_project,
    trace_id_prefix,
)
from spanjudge.engine.targets.decisions import EXPIRED_REASON, TOO_LARGE_REASON, TOO_LONG_REASON
from spanjudge.engine.targets.fragments import LocatedTarget
from spanjudge.engine.targets.payloads import PayloadCutError, PayloadReader
from spanjudge.evals import LLM, Missing
from spanjudge.evals.spend import Spend
from spanjudge.extraction import Payload
from spanjudge.otlp.spans import RawSpan
from spanjudge.runtime.outcomes import Failed, Outcome, Paused, Scored, Skipped, outcome_of
from spanjudge.selection import FilterWorkError
from spanjudge.store.columns import to_json
from spanjudge.store.engine import spending
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.runs import Run

_LOOP = "it is a judge's own call, which a gateway sent back as traffic"

TOO_COSTLY = "its calls kept timing out, and cost too much to repeat"

_NO_TRACER = NoOpTracer()


@dataclass(frozen=True, slots=True)
class Call:
    """All that is needed from a payload, so that the spans can be let go."""

    attachment: Attachment
    arguments: dict[str, Any]
    blank: AnnotationTemplate


def prepare(
    attachment: Attachment,
    located: LocatedTarget,
    contents: PayloadReader,
    draw: SampleInfo,
    keys: Sequence[str],
) -> Call | Outcome:
    """`keys` are the metadata keys that the project has declared as dimensions."""
    target = located.target
    if not located.is_whole:
        return Skipped(EXPIRED_REASON)
    if target.is_too_long:
        return Skipped(TOO_LONG_REASON)
    if located.cut and not attachment.judge:  # A judge's input is cut to its model's size anyway.
        return Skipped(TOO_LARGE_REASON)
    if attachment.annotates == "session" and target.session_id is None:
        return Skipped("its trace has no session to annotate")
    try:
        judge = None if is_judge_project(target.project) else attachment.judge
        if judge and contents.holds_marker(located, judge.marker):
            return Skipped(_LOOP)
        payload = contents.payload(located)
        arguments = attachment.mapping.bind(fields_of(attachment, located, contents, payload))
        if isinstance(arguments, Missing):
            return Skipped(_why_missing(arguments, payload))
        if attachment.mask:
            arguments = attachment.mask.apply(arguments)
        fingerprint = _fingerprint(attachment, arguments)
        blank = template_for(attachment, located, payload, draw, keys, fingerprint)
        return Call(attachment, arguments, blank)
    except PayloadCutError:
        return Skipped(TOO_LARGE_REASON)
    except FilterWorkError as error:
        return Failed("an extraction field could not be evaluated", str(error))
    except Exception as error:
        return outcome_of(error)


def fields_of(
    attachment: Attachment, located: LocatedTarget, contents: PayloadReader, payload: Payload
) -> Mapping[str, Any]:
    """The payload, with the attachment's own fields."""
    if not attachment.searches:
        return payload
    trace = contents.trace(located) if located.target.type == "span" else None
    own = {name: search.find(payload, trace) for name, search in attachment.searches.items()}
    return ChainMap(own, payload)  # type: ignore[arg-type]


def _why_missing(missing: Missing, payload: Payload) -> str:
    if not payload.dropped_attributes:
        return missing.reason
    return (
        f"{missing.reason}; the app's SDK dropped attributes at its limit, "
        "so raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
    )


def _fingerprint(attachment: Attachment, arguments: Mapping[str, Any]) -> bytes:
    inputs = [attachment.resolved.identity, arguments]
    return hashlib.sha256(to_json(inputs).encode()).digest()[:16]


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
    def __init__(self, catalog: LiveCatalog, budgets: BudgetAccounts) -> None:
        self._catalog = catalog
        self.budgets = budgets

    async def call(
        self,
        call: Call,
        run: Run | None = None,
        *,
        traced: bool = True,
        confirm: Callable[[], Awaitable[None]] | None = None,
    ) -> Attempt:
        """A preview has no `run`. `confirm` is awaited before each call, and may raise to stop."""
        attachment = call.attachment
        if problem := attachment.budget_problem:
            return Attempt(Paused(problem))
        tab = self._tab(attachment, run, confirm)
        tracer = _tracer_for(call) if traced and attachment.is_traced else None
        spans = tracer.spans if tracer else []
        try:
            if confirm:
                await confirm()
            with tab or nullcontext():
                scores = await attachment.evaluator.async_evaluate(
                    call.arguments, tracer=tracer or _NO_TRACER, meter=tab
                )
            rate = _drawn_rate(call, tab)
            verdict = call.blank.filled(scores, sampling_rate=rate, judge_trace_id=_trace_id(spans))
            return Attempt(Scored(verdict, False), tab.spent if tab else None, rate, *_kept(spans))
        except Exception as error:
            outcome = outcome_of(error)
            if tab and run and _has_cost_enough(run, tab):
                outcome = Failed(TOO_COSTLY, f"{error}, for this input and not for the first time")
        # An outage, a pause or a skip would fill the project with traces of nothing.
        tells_something = isinstance(outcome, Failed) or (tab is not None and tab.spent.calls > 0)
        kept = _kept(spans if tells_something else [])
        spent = tab.spent if tab else None
        return Attempt(outcome, spent, _drawn_rate(call, tab), *kept, call.blank.annotation)

    def _tab(
        self, attachment: Attachment, run: Run | None, confirm: Callable[[], Awaitable[None]] | None
    ) -> SpendMeter | None:
        if (judge := attachment.judge) is None:
            return None
        assert isinstance(judge.llm, LLM)
        owner = budget_owner(attachment, self._catalog.latest)
        purse, budget = (
            self.budgets.account(spending.account_of(owner.id)),
            shared_budget(attachment, owner),
        )
        tab = SpendMeter(purse, budget, judge.llm, marker=judge.marker, before_call=confirm)
        tab.is_preview = run is None
        if run and run.backfill_id:
            tab.priority = Priority.BACKGROUND
        # Neither one that was asked for by hand, nor one that the budget has found room for.
        elif run and run.rho < run.sampling_rate and run.unpaced_rate is None:
            tab.draw = (run.rho, attachment.spec.sampling_rate)
            if owner is not attachment:
                tab.priority, tab.shadow_of = Priority.SHADOW, owner.id
        return tab


def _has_cost_enough(run: Run, tab: SpendMeter) -> bool:
    """Whether an input that times out while others are answered should get no further call."""
    if not (tab.timed_out_alone and run.calls and run.attempts > 1):
        return False
    before = Spend(run.calls, run.input_tokens or 0, run.output_tokens or 0, run.cost)
    return share_used(amount_of(before + tab.spent), tab.budget) > SHARE_AT_RISK


def _tracer_for(call: Call) -> EvaluationTracer:
    spec = call.attachment.spec
    id_prefix = trace_id_prefix(spec.project, call.blank.key.partition("/")[2])
    return EvaluationTracer(judge_project(spec.project, spec.name), id_prefix)


def _drawn_rate(call: Call, tab: SpendMeter | None) -> float | None:
    queued: float = call.blank.annotation.metadata["sampling_rate"]
    return None if tab is None or tab.paced_rate is None else min(queued, tab.paced_rate)


def _trace_id(spans: Sequence[RawSpan]) -> str | None:
    return spans[-1].proto.trace_id.hex() if spans else None


def _kept(spans: Sequence[RawSpan]) -> tuple[str | None, Sequence[RawSpan]]:
    return _trace_id(spans), spans
