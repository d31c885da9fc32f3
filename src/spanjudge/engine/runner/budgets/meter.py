"""The metered call that runs, trials and previews share: reserve, call the model, and settle."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import NamedTuple, Self

from opentelemetry.trace import NoOpTracer

from spanjudge.engine.runner.budgets.admission import CallTerms, Grant, ReservationRequest
from spanjudge.engine.runner.budgets.pacing import amount_of
from spanjudge.engine.runner.budgets.reservations import BudgetAccount
from spanjudge.evals import EvaluationError, FlakyError, OutageError, Spend
from spanjudge.runtime.outcomes import NotCalledError, Outcome, outcome_of
from spanjudge.store.engine.spending import Amount

Confirm = Callable[[], Awaitable[None]]
"""Awaited just before each call. It raises NotCalledError if the call is no longer wanted."""


class Attempt(NamedTuple):
    outcome: Outcome
    spent: Spend | None = None
    paced_rate: float | None = None
    """The sampling rate that the budget allowed, if the target was subject to pacing."""


async def call_metered(call: Awaitable[Outcome], meter: "SpendMeter | None") -> Attempt:
    """Awaits a call that reports to `meter`, if it is a paid one. An error becomes the outcome."""
    try:
        with meter or nullcontext():
            outcome = await call
    except Exception as error:
        outcome = outcome_of(error)
    return Attempt(outcome, meter.spent, meter.paced_rate) if meter else Attempt(outcome)


class SpendMeter:
    """The meter of one evaluation, however many calls it takes. It is used in a `with` block."""

    def __init__(self, account: BudgetAccount, terms: CallTerms, confirm: Confirm | None) -> None:
        self.terms = terms
        self.spent = Spend()
        self.paced_rate: float | None = None
        self.timed_out_alone = False
        """The last call went unanswered, although the provider was answering when it was made."""
        self._account = account
        self._confirm = confirm
        self._grant: Grant | None = None
        self._unreported: Amount | None = None
        """The worst case at which the last call was booked, if it reported no usage."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """Tells the account whether the provider answered, which the usage alone does not show."""
        if isinstance(error, OutageError | FlakyError) and self._unreported:
            after_probe = self._grant is Grant.CALL_AFTER_PROBE
            self.timed_out_alone = after_probe or self._grant is Grant.CALL
            self._account.note_timeout(self._unreported, after_probe=after_probe)
        elif self.spent.calls or (self.terms.is_probe and isinstance(error, EvaluationError)):
            self._account.note_answer()

    async def reserve(self, worst: Spend) -> None:
        """Raises NotCalledError if the budget refuses the call."""
        is_first = self.paced_rate is None and not self.spent.calls
        request = ReservationRequest(self.terms, amount_of(worst), is_first)
        while (admission := await self._account.reserve(request)).decision is Grant.PROBE_FIRST:
            await self._account.probe(self._probe)
        if self.paced_rate is None:
            self.paced_rate = admission.paced_rate
        if not isinstance(admission.decision, Grant):
            raise NotCalledError(admission.decision)
        self._grant = admission.decision

    async def confirm(self) -> None:
        if self._confirm:
            await self._confirm()

    def settle(self, worst: Spend, actual: Spend) -> None:
        self.spent += actual
        is_unknown = actual == worst
        self._unreported = amount_of(worst) if is_unknown else None
        self._account.settle(amount_of(worst), amount_of(actual), is_unknown=is_unknown)

    async def _probe(self) -> None:
        """An error from the provider counts as an answer. The real call finds out what it means."""
        terms = CallTerms(self.terms.budget, self.terms.llm, is_probe=True)
        meter = SpendMeter(self._account, terms, self._confirm)
        try:
            with meter:
                await terms.llm.ask(self.terms.probe_request, NoOpTracer(), meter)
        except EvaluationError:
            if meter._unreported:
                raise
