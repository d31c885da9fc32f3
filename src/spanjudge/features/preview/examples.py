"""What a preview shows of each example, and the calls to the evaluator that complete it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from spanjudge.catalog import Attachment
from spanjudge.engine.runner.budgets.reservations import BudgetAccounts
from spanjudge.engine.runner.evaluation import evaluate
from spanjudge.evals import EvaluationError, Score
from spanjudge.features.preview.estimate import CostEstimate
from spanjudge.runtime.context import Context
from spanjudge.runtime.outcomes import Failed, NoResult, Scored, Skipped, Unavailable
from spanjudge.store.engine.annotations import Annotation
from spanjudge.store.engine.targets import TargetType


@dataclass
class PreviewExample:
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

    @property
    def results(self) -> Sequence[Annotation | Score]:
        """The labels, scores and explanations that a page shows."""
        return self.annotations

    def show_arguments(self, attachment: Attachment, arguments: dict[str, Any]) -> None:
        self.parameters = arguments
        if judge := attachment.judge:
            with suppress(EvaluationError):  # The call gives the same error, as its outcome.
                messages = judge.render(arguments).messages
                self.messages = [{"role": role, "content": text} for role, text in messages]

    def show_no_result(self, outcome: NoResult) -> None:
        self.outcome = "skipped" if isinstance(outcome, Skipped) else "failed"
        self.reason = outcome.error if isinstance(outcome, Failed | Unavailable) else outcome.reason


@dataclass(frozen=True)
class Preview:
    examples: list[PreviewExample]
    per_day: CostEstimate
    warnings: list[str]

    @classmethod
    def of(
        cls, attachment: Attachment, examples: Sequence[PreviewExample], per_day: CostEstimate
    ) -> "Preview":
        return cls(list(examples), per_day, list(map(str, attachment.warnings)))


async def score_examples(
    context: Context,
    budgets: BudgetAccounts,
    attachment: Attachment,
    examples: Sequence[PreviewExample],
) -> list[Sequence[Score]]:
    """Evaluates each example that has parameters, and shows the outcome and the cost in it."""

    async def score(example: PreviewExample) -> Sequence[Score]:
        if example.parameters is None:
            return ()
        catalog = context.catalog.latest
        outcome, spent, _ = await evaluate(attachment, example.parameters, budgets, catalog)
        if spent:
            example.tokens, example.usd = spent.tokens, spent.usd
        if isinstance(outcome, NoResult):
            example.show_no_result(outcome)
            return ()
        assert isinstance(outcome, Scored)
        example.outcome = "succeeded"
        return outcome.scores

    scores = await asyncio.gather(*map(score, examples))
    await budgets.save_spending()
    return scores
