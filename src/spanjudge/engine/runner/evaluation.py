"""Evaluating one target: binding its payload to the evaluator's parameters, and making the call.

Runs and previews share these steps. A call gives scores, and `recording` makes annotations of them.
"""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opentelemetry.trace import NoOpTracer, Tracer

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.catalog.attachments import ANNOTATIONS, is_written_by
from spanjudge.catalog.shadows import live_name
from spanjudge.engine.annotations.verdicts import AnnotationTemplate, SampleInfo, template_for
from spanjudge.engine.runner.budgets import pacing
from spanjudge.engine.runner.budgets.admission import CallTerms, Priority
from spanjudge.engine.runner.budgets.reservations import (
    Attempt,
    BudgetAccounts,
    Confirm,
    SpendMeter,
    call_metered,
)
from spanjudge.engine.runner.judge_traces import is_judge_project
from spanjudge.engine.targets.decisions import EXPIRED_REASON, TOO_MANY_TURNS_REASON
from spanjudge.engine.targets.loading import LoadedTarget
from spanjudge.engine.targets.payloads import TOO_LARGE_REASON, PayloadCutError
from spanjudge.engine.targets.selection import annotations_by_name
from spanjudge.evals import LLM, EvaluationError, Missing, Score, Spend
from spanjudge.extraction import Payload
from spanjudge.runtime.outcomes import (
    Failed,
    NoResult,
    Paused,
    Scored,
    Skipped,
    Unavailable,
    outcome_of,
)
from spanjudge.selection import FilterWorkError
from spanjudge.store.engine import spending
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.runs import Run

TOO_COSTLY = "its calls kept timing out, and cost too much to repeat"

_NO_TRACER = NoOpTracer()


class BoundTarget(NamedTuple):
    payload: Payload
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class PreparedCall:
    """Everything that is needed from a payload, so that its spans can be freed before the call."""

    attachment: Attachment
    arguments: dict[str, Any]
    template: AnnotationTemplate


def bind_target(
    attachment: Attachment, loaded: LoadedTarget, annotations: Sequence[Annotation]
) -> BoundTarget | NoResult:
    """Returns the evaluator's masked arguments, or the reason why the target cannot be judged."""
    target = loaded.target
    if not loaded.is_whole:
        return Skipped(EXPIRED_REASON)
    if target.is_too_long:
        return Skipped(TOO_MANY_TURNS_REASON)
    if loaded.cut and not attachment.judge:  # A judge's input is cut to its model's size anyway.
        return Skipped(TOO_LARGE_REASON)
    if attachment.annotation_level == "session" and target.session_id is None:
        return Skipped("its trace has no session to annotate")
    try:
        judge = None if is_judge_project(target.project) else attachment.judge
        if judge and loaded.reader.holds_marker(loaded, judge.marker):
            return Skipped("it is a judge's own call, which a gateway sent back as traffic")
        payload = loaded.payload()
        bound = attachment.mapping.bind(fields_of_target(attachment, loaded, payload, annotations))
        if isinstance(bound, Missing):
            return Skipped(_why_missing(bound, payload))
        return BoundTarget(payload, attachment.mask.apply(bound) if attachment.mask else bound)
    except Exception as error:
        return _outcome_of_reading(error)


def prepare(
    attachment: Attachment,
    loaded: LoadedTarget,
    annotations: Sequence[Annotation],
    sample: SampleInfo,
    dimension_keys: Sequence[str],
) -> PreparedCall | NoResult:
    """Binds the target, and also reads from its payload what its annotations will need."""
    bound = bind_target(attachment, loaded, annotations)
    if not isinstance(bound, BoundTarget):
        return bound
    try:
        template = template_for(attachment, loaded, *bound, sample, dimension_keys)
    except Exception as error:
        return _outcome_of_reading(error)
    return PreparedCall(attachment, bound.arguments, template)


def fields_of_target(
    attachment: Attachment,
    loaded: LoadedTarget,
    payload: Payload,
    annotations: Sequence[Annotation],
) -> Mapping[str, Any]:
    """The payload, with the target's annotations and the fields that `extraction` adds."""
    added: dict[str, Any] = {}
    # An evaluator must see neither its own verdict nor a person's correction of it.
    own_name = live_name(attachment.spec.name)
    if others := [each for each in annotations if not is_written_by(each.name, own_name)]:
        added[ANNOTATIONS] = annotations_by_name(others)
    if searches := attachment.span_searches:
        trace = loaded.reader.trace(loaded) if loaded.target.span_id else None
        added |= {name: search.find(payload, trace) for name, search in searches.items()}
    return ChainMap(added, payload) if added else payload  # type: ignore[arg-type]


def _why_missing(missing: Missing, payload: Payload) -> str:
    if not payload.dropped_attributes:
        return missing.reason
    return (
        f"{missing.reason}; the app's SDK dropped attributes at its limit, "
        "so raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
    )


def _outcome_of_reading(error: Exception) -> NoResult:
    if isinstance(error, PayloadCutError):
        return Skipped(TOO_LARGE_REASON)
    if isinstance(error, FilterWorkError):
        return Failed("an extraction field could not be evaluated", str(error))
    return outcome_of(error)


def evaluate_in_place(attachment: Attachment, arguments: Mapping[str, Any]) -> Attempt:
    """Calls a built-in directly, since it costs less than a task would."""
    try:
        return Attempt(_scored(attachment.evaluator.evaluate(arguments, tracer=_NO_TRACER)))
    except Exception as error:
        return Attempt(outcome_of(error))


async def evaluate(
    attachment: Attachment,
    arguments: Mapping[str, Any],
    budgets: BudgetAccounts,
    catalog: CatalogSnapshot,
    run: Run | None = None,
    *,
    tracer: Tracer | None = None,
    confirm: Confirm | None = None,
) -> Attempt:
    """Calls the attachment's evaluator within its budget. A preview has no `run`."""
    if problem := attachment.budget_problem:
        return Attempt(Paused(problem))
    meter = None
    if attachment.judge:
        owner = pacing.budget_owner(attachment, catalog)
        account = budgets.account(spending.account_of(owner.id))
        meter = SpendMeter(account, _terms(attachment, owner, run), confirm)

    async def call() -> Scored:
        if confirm:
            await confirm()
        scores = await attachment.evaluator.async_evaluate(
            arguments, tracer=tracer or _NO_TRACER, meter=meter
        )
        return _scored(scores)

    attempt = await call_metered(call(), meter)
    outcome = attempt.outcome
    if meter and run and isinstance(outcome, Failed | Unavailable) and _is_too_costly(run, meter):
        message = outcome.error.partition("\n")[0]
        failed = Failed(TOO_COSTLY, f"{message}, for this input and not for the first time")
        return attempt._replace(outcome=failed)
    return attempt


def _scored(scores: Sequence[Score]) -> Scored:
    if len(scores) > 1 and len({score.name for score in scores}) < len(scores):
        raise EvaluationError("the evaluator gave two scores of the same name")
    return Scored(scores)


def _terms(attachment: Attachment, owner: Attachment, run: Run | None) -> CallTerms:
    judge, budget = attachment.judge, pacing.shared_budget(attachment, owner)
    assert judge is not None
    assert isinstance(judge.llm, LLM)
    terms = CallTerms(budget, judge.llm, marker=judge.marker, is_preview=run is None)
    if run and run.backfill_id:
        terms.priority = Priority.BACKGROUND
    # Pacing skips no run that someone asked for, nor one that catching up has queued again.
    elif run and run.rho < run.sampling_rate and run.unpaced_rate is None:
        terms.sampling = (run.rho, attachment.spec.sampling_rate)
        if owner is not attachment:
            terms.priority, terms.shadow_of = Priority.SHADOW, owner.id
    return terms


def _is_too_costly(run: Run, meter: SpendMeter) -> bool:
    """Whether an input that times out while others are answered should get no further call."""
    if not (meter.timed_out_among_answers and run.calls and run.attempts > 1):
        return False
    spent = Spend(run.calls, run.input_tokens or 0, run.output_tokens or 0, run.cost) + meter.spent
    return pacing.share_used(pacing.amount_of(spent), meter.terms.budget) > pacing.SHARE_AT_RISK
