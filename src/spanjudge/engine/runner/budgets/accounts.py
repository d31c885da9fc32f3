"""Permission for paid calls. Each one's worst case is set aside first, in the shared database."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from functools import cached_property, partial
from typing import NamedTuple, Self

from opentelemetry.trace import NoOpTracer

from spanjudge.catalog import BudgetSpec
from spanjudge.engine.runner.budgets import pacing
from spanjudge.engine.runner.budgets.timeouts import TimeoutSpell, TimeoutWatch
from spanjudge.evals import LLM, EvaluationError, FlakyError, OutageError
from spanjudge.evals.judges.chat import ChatRequest
from spanjudge.evals.judges.prompt import Message
from spanjudge.evals.spend import Spend
from spanjudge.runtime.batching import Batcher
from spanjudge.runtime.loops import retry_while_unavailable, wait_for
from spanjudge.runtime.outcomes import NotCalledError, Postponed, Skipped
from spanjudge.store import Database, Transaction
from spanjudge.store.engine import run_backlogs, spending
from spanjudge.store.engine.spending import Amount, Balance

OVER_BUDGET = "over budget"
LEFT_OUT = "over budget: left out so that the rest of the day's budget lasts"
LEFT_TO_LIVE = "over budget: left out of the shadow, so that live traffic has enough"
NO_SPARE = "waiting for budget that live traffic does not need"
TIMING_OUT = (
    "calls to the provider time out, so they are spaced out to spare the budget; "
    "if the model is only slow, raise the provider's timeout"
)

_LINGER_SECONDS = 0.005
_POLL_SECONDS = 0.5
"""For room that other processes free."""
_POSTPONE_SECONDS = 300
_PROBE_OUTPUT_TOKENS = 16


class Priority(IntEnum):
    """The order in which calls get room."""

    LIVE = auto()
    SHADOW = auto()
    """Skipped unless the budget has more than live traffic needs."""
    BACKGROUND = auto()
    """A backfill or an experiment, which waits for budget."""


@dataclass
class SpendMeter:
    """The meter of one evaluation, however many calls it takes. It is used in a `with` block."""

    purse: "BudgetAccount"
    budget: BudgetSpec
    llm: LLM
    priority: Priority = Priority.LIVE
    draw: tuple[float, float] | None = None
    """The target's `rho` and the attachment's rate, if the budget may leave it out."""
    shadow_of: int | None = None
    marker: str = ""
    """The text by which a judge's request is known if a gateway sends it back as traffic."""
    before_call: Callable[[], Awaitable[None]] | None = None
    is_preview: bool = False
    is_probe: bool = False
    paced_rate: float | None = None
    spent: Spend = field(default_factory=Spend)
    timed_out_alone: bool = False
    """Its last call went unanswered, although the provider was answering when it was made."""
    _grant: "_Step | None" = None
    _unknown: Amount | None = None
    """What its last call was booked at, if that was its worst case."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """Tells a reply that reported no usage from no reply at all."""
        has_failed = isinstance(error, OutageError | FlakyError)
        if has_failed and self._unknown:
            self.timed_out_alone = self._grant in (_Step.CALL, _Step.CALL_AFTER_PROBE)
            self.purse.note_timeout(self._unknown, is_relapse=self._grant is _Step.CALL_AFTER_PROBE)
        elif self.spent.calls or (self.is_probe and isinstance(error, EvaluationError)):
            self.purse.note_answer()

    async def reserve(self, worst: Spend) -> None:
        while (step := await self.purse.reserve(self, amount_of(worst))) is _Step.PROBE:
            await self.purse.probe(self._probe)
        self._grant = step

    async def confirm(self) -> None:
        if self.before_call:
            await self.before_call()

    def settle(self, worst: Spend, actual: Spend) -> None:
        self.spent += actual
        is_unknown = actual == worst
        self._unknown = amount_of(worst) if is_unknown else None
        self.purse.settle(amount_of(worst), amount_of(actual), is_unknown=is_unknown)

    @cached_property
    def probe_request(self) -> ChatRequest:
        return ChatRequest([Message("user", f"Reply with OK. {self.marker}")], _PROBE_OUTPUT_TOKENS)

    async def _probe(self) -> None:
        """An error is an answer too. What it means is for the real call to find out."""
        tab = SpendMeter(
            self.purse, self.budget, self.llm, before_call=self.before_call, is_probe=True
        )
        try:
            with tab:
                await self.llm.ask(self.probe_request, NoOpTracer(), tab)
        except EvaluationError:
            if tab._unknown:
                raise


class _Step(Enum):
    CALL = auto()
    CALL_IN_SPELL = auto()
    """The call before it timed out."""
    CALL_AFTER_PROBE = auto()
    PROBE = auto()
    """A tiny call must be answered first. Nothing is reserved."""


class _Answer(NamedTuple):
    step: _Step | Skipped | Postponed
    paced_rate: float | None = None

    @property
    def reserves(self) -> bool:
        return isinstance(self.step, _Step) and self.step is not _Step.PROBE


class _Request(NamedTuple):
    tab: SpendMeter
    worst: Amount
    answer: asyncio.Future[_Answer]


@dataclass
class _Account:
    """What the requests of one transaction are decided on."""

    now: float
    spent: Amount
    reserved: Amount
    own_calls: int
    """Those of `reserved` that are this process's."""
    demand: float
    wasted: Amount
    """On timeouts in any process, since this one was last sure that the provider answers."""
    spell: TimeoutSpell | None
    live_backlog: int = 0


class BudgetAccount:
    """One account, as this process uses it. A crash can only make it count too much."""

    def __init__(self, database: Database, account: str) -> None:
        self._database = database
        self._account = account
        self._holder = secrets.token_hex(8)
        self._reserved = self._unsaved = self._unsaved_unknown = Amount()
        self._unsaved_timed_out = Amount()
        self._is_saved = True
        self._batcher: Batcher[None] = Batcher(self._write, _LINGER_SECONDS)
        self._waiting: list[_Request] = []
        self._answering: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        self._probing = asyncio.Lock()
        self._timeouts = TimeoutWatch()

    async def reserve(self, tab: SpendMeter, worst: Amount) -> _Step:
        """Waits while calls under way may leave room. Raises NotCalledError."""
        request = _Request(tab, worst, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        self._changed.set()
        if self._answering is None or self._answering.done():
            self._answering = asyncio.create_task(self._answer_all())
        try:
            step, paced_rate = await request.answer
        except asyncio.CancelledError:
            self._changed.set()
            if not request.answer.cancelled() and request.answer.result().reserves:
                self.settle(worst, Amount())
            raise
        if tab.paced_rate is None:
            tab.paced_rate = paced_rate
        if isinstance(step, _Step):
            return step
        raise NotCalledError(step)

    def settle(self, worst: Amount, actual: Amount, *, is_unknown: bool = False) -> None:
        self._reserved -= worst
        self._unsaved += actual
        if is_unknown:
            self._unsaved_unknown += actual
        self._is_saved = False
        self._changed.set()

    def note_timeout(self, booked: Amount, *, is_relapse: bool) -> None:
        self._unsaved_timed_out += booked
        self._timeouts.note_timeout(is_relapse=is_relapse)

    def note_answer(self) -> None:
        self._timeouts.note_answer()

    async def probe(self, call: Callable[[], Awaitable[None]]) -> None:
        """One answer serves all who wait."""
        answers = self._timeouts.answers
        async with self._probing:
            if self._timeouts.answers == answers:
                await call()

    async def save(self) -> None:
        if not self._is_saved:
            await self._batcher.submit(None)

    async def renew(self) -> None:
        """Shows that the process which holds the reservations is alive."""
        if self._reserved.calls:
            await self._batcher.submit(None)

    async def _answer_all(self) -> None:
        try:
            while self._still_waiting():
                self._changed.clear()
                await self._batcher.submit(None)
                if self._still_waiting():
                    await wait_for(self._changed, _POLL_SECONDS)
        except Exception as error:
            for request in self._still_waiting():
                request.answer.set_exception(error)

    def _still_waiting(self) -> list[_Request]:
        self._waiting = [each for each in self._waiting if not each.answer.done()]
        return self._waiting

    async def _write(self, _items: list[None]) -> None:
        requests = sorted(self._still_waiting(), key=lambda each: each.tab.priority)
        unsaved = (self._unsaved, self._unsaved_unknown, self._unsaved_timed_out)
        added, self._is_saved = Balance(*unsaved, reserved=self._reserved), True
        try:
            answers = await retry_while_unavailable(
                partial(self._database.write, partial(self._decide, requests, added))
            )
        except BaseException:
            self._is_saved = False
            raise
        self._unsaved -= added.settled
        self._unsaved_unknown -= added.unknown
        self._unsaved_timed_out -= added.timed_out
        for request, answer in zip(requests, answers, strict=False):
            if request.answer.cancelled():
                self._is_saved = False
                continue
            request.answer.set_result(answer)
            if answer.reserves:
                self._reserved += request.worst

    async def _decide(
        self, requests: list[_Request], added: Balance, tx: Transaction
    ) -> list[_Answer]:
        """Saves what this process has `added`, and answers requests until one must wait."""
        balance, own = await spending.lock(tx, self._account, self._holder), added.reserved
        timed_out = balance.timed_out + added.timed_out
        account = _Account(
            *(tx.now, balance.spent + added.settled, balance.reserved + own, own.calls),
            pacing.demand_now(balance, tx.now, 0),
            *self._timeouts.assess(tx.now, timed_out),
        )
        if live := {x.tab.shadow_of for x in requests if x.tab.shadow_of}:
            backlogs = await run_backlogs.read(tx, live)
            account.live_backlog = sum(each.live_runs for each in backlogs.values())
        answers = []
        for tab, worst, _ in requests:
            if (answer := _answer(tab, worst, account)) is None:
                break
            answers.append(answer)
            account.demand += answer.paced_rate is not None and tab.priority is Priority.LIVE
            if answer.reserves:
                own += worst
                account.reserved += worst
                account.own_calls += 1
        name = self._account
        await spending.save_settled(tx, name, balance.settled + added.settled, account.demand)
        if added.unknown.calls or added.timed_out.calls:
            await spending.save_unknown(tx, name, balance.unknown + added.unknown, timed_out)
        await spending.save_reserved(tx, name, self._holder, own)
        return answers


def _answer(tab: SpendMeter, worst: Amount, account: _Account) -> _Answer | None:
    """None if it must wait for calls under way."""
    budget, spent, reserved = tab.budget, account.spent, account.reserved
    is_first = tab.paced_rate is None and not tab.spent.calls
    draw, rate = tab.draw if is_first else None, None
    left_out_at = 0 if draw else None
    if not pacing.fits(spent + worst, budget):
        if tab.priority is Priority.BACKGROUND and pacing.fits(worst, budget):
            return _Answer(Postponed(NO_SPARE, _POSTPONE_SECONDS))
        return _Answer(Skipped(OVER_BUDGET), left_out_at)
    if is_first and not _is_spare(tab, worst, spent, account):
        if tab.priority is Priority.SHADOW:
            return _Answer(Skipped(LEFT_TO_LIVE), left_out_at)
        return _Answer(Postponed(NO_SPARE, _POSTPONE_SECONDS))
    if draw and tab.priority is Priority.LIVE:
        rate = draw[1] * pacing.pace(spent, account.demand, budget, account.now)
        if draw[0] >= rate:
            return _Answer(Skipped(LEFT_OUT), rate)
    if not pacing.fits(spent + reserved + worst, budget):
        return None
    if is_first and reserved.calls and not _is_spare(tab, worst, spent + reserved, account):
        return None
    step = _within_risk(tab, worst, account)
    if step is None:
        return None
    return _Answer(step, rate) if _Answer(step).reserves else _Answer(step)


def _is_spare(tab: SpendMeter, worst: Amount, booked: Amount, account: _Account) -> bool:
    """Whether the call leaves live traffic all that it is likely to need."""
    budget, now = tab.budget, account.now
    if tab.priority is Priority.LIVE:
        return True
    if tab.priority is Priority.BACKGROUND:
        return pacing.has_spare(booked, account.demand, budget, now)
    typical = account.spent if account.spent.calls else worst
    each = pacing.share_used(typical, budget) / typical.calls
    needed = pacing.share_needed(typical, account.demand, budget, now) + account.live_backlog * each
    return pacing.spare_share(booked, needed, budget, now) >= each


def _within_risk(tab: SpendMeter, worst: Amount, account: _Account) -> _Step | Postponed | None:
    """Keeps what is in flight, and what a spell of timeouts has cost, to a small share."""
    spell, wasted = account.spell, account.wasted
    share = partial(pacing.share_used, budget=tab.budget)
    # Other work leaves room for the live runs of other processes, which it cannot see waiting.
    most = pacing.SHARE_AT_RISK * (1 if tab.priority is Priority.LIVE else 0.75)
    if not tab.is_probe and share(wasted + account.reserved + worst) <= most:
        return _Step.CALL_IN_SPELL if spell and not spell.answers else _Step.CALL
    if account.own_calls if tab.is_preview or tab.is_probe else account.reserved.calls:
        return None
    probe = share(amount_of(tab.llm.worst_case(tab.probe_request)))
    is_worth_a_probe = probe < share(worst) / 2
    if spell is None:
        return _Step.PROBE if wasted.calls and is_worth_a_probe else _Step.CALL
    if spell.answers:
        return _Step.CALL_AFTER_PROBE
    cost = probe if is_worth_a_probe else share(worst)
    wait = spell.next_try(share(wasted), cost, tab.llm.provider.timeout) - account.now
    if wait > _POLL_SECONDS:
        return Postponed(TIMING_OUT, min(wait, _POSTPONE_SECONDS), holds_others=True)
    return _Step.PROBE if is_worth_a_probe else _Step.CALL_IN_SPELL


def amount_of(spend: Spend) -> Amount:
    return Amount(spend.calls, spend.tokens, spend.usd or 0)


class BudgetAccounts:
    """The accounts that this process has used. Its runs, trials and previews share them."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._accounts: dict[str, BudgetAccount] = {}

    def account(self, name: str) -> BudgetAccount:
        if name not in self._accounts:
            self._accounts[name] = BudgetAccount(self._database, name)
        return self._accounts[name]

    async def save_spending(self) -> None:
        for account in list(self._accounts.values()):
            await account.save()

    async def renew_reservations(self) -> None:
        for account in list(self._accounts.values()):
            await account.renew()
