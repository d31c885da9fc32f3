"""What does a preview show of each target, and what does the evaluator say of it?"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from spanjudge.catalog import (
    Attachment,
)
from spanjudge.engine.runner.budgets.accounts import BudgetAccounts
from spanjudge.engine.runner.evaluation import Call, Caller
from spanjudge.evals import EvaluationError
from spanjudge.features.preview.estimate import CostEstimate
from spanjudge.runtime.context import Context
from spanjudge.runtime.outcomes import Failed, Outcome, Scored, Skipped, Unavailable
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.targets import TargetType


@dataclass
class Previewed:
    target_type: TargetType
    trace_id: str | None
    span_id: str | None
    session_id: str | None
    left_out: str | None
    """Why live traffic like this would not be judged. Only a chosen target can have one."""
    payload: dict[str, Any]
    parameters: dict[str, Any] | None = None
    messages: list[dict[str, str]] | None = None
    """The prompt as a judge would send it."""
    outcome: str | None = None
    """succeeded, skipped or failed; null if the evaluator was not called."""
    reason: str | None = None
    annotations: list[Annotation] = field(default_factory=list)
    tokens: int | None = None
    usd: float | None = None


@dataclass(frozen=True)
class Preview:
    examples: list[Previewed]
    per_day: CostEstimate
    warnings: list[str]


Step = tuple[Previewed, Call | None]


async def finish(
    context: Context,
    budgets: BudgetAccounts,
    attachment: Attachment,
    steps: Sequence[Step],
    per_day: CostEstimate,
    *,
    evaluate: bool,
) -> Preview:
    async def call(example: Previewed, step: Call) -> None:
        attempt = await Caller(context.catalog, budgets).call(step, traced=False)
        _note(example, attempt.outcome)
        if attempt.spent:
            example.tokens, example.usd = attempt.spent.tokens, attempt.spent.usd

    if evaluate:
        await asyncio.gather(*(call(example, step) for example, step in steps if step))
        await budgets.save_spending()
    return Preview([example for example, _ in steps], per_day, list(map(str, attachment.doubts)))


def step_of(example: Previewed, step: Call | Outcome) -> Step:
    if not isinstance(step, Call):
        _note(example, step)
        return example, None
    example.parameters = step.arguments
    if judge := step.attachment.judge:
        with suppress(EvaluationError):  # Calling it gives the same error, as the outcome.
            rendered = judge.render(step.arguments)
            example.messages = [{"role": role, "content": text} for role, text in rendered.messages]
    return example, step


def _note(example: Previewed, outcome: Outcome) -> None:
    match outcome:
        case Scored(verdict):
            example.outcome, example.annotations = "succeeded", verdict.annotations
        case Skipped(reason):
            example.outcome, example.reason = "skipped", reason
        case Failed(_, error) | Unavailable(_, error):
            example.outcome, example.reason = "failed", error
        case _:
            example.outcome, example.reason = "failed", outcome.reason
