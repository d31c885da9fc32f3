"""Reserving budget: each paid call's worst case is set aside first, in the shared database."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from functools import partial

from spanjudge.engine.runner.budgets import pacing
from spanjudge.engine.runner.budgets.admission import (
    AccountState,
    Admission,
    Priority,
    ReservationRequest,
    admit,
)
from spanjudge.engine.runner.budgets.timeouts import TimeoutTracker
from spanjudge.runtime.batching import Batcher
from spanjudge.runtime.loops import retry_while_unavailable, wait_for
from spanjudge.store import Database, Transaction
from spanjudge.store.engine import run_backlogs, spending
from spanjudge.store.engine.spending import Amount, Balance

_LINGER_SECONDS = 0.005
_POLL_SECONDS = 0.5
"""How often a waiting request looks for room that other processes have freed."""

_Waiter = tuple[ReservationRequest, asyncio.Future[Admission]]


class BudgetAccount:
    """One account, as this process uses it. A crash can only make it count too much."""

    def __init__(self, database: Database, name: str) -> None:
        self._database = database
        self._name = name
        self._holder = secrets.token_hex(8)
        self._reserved = self._unsaved = self._unsaved_unknown = Amount()
        self._unsaved_timed_out = Amount()
        self._is_saved = True
        self._batcher: Batcher[None] = Batcher(self._write, _LINGER_SECONDS)
        self._waiting: list[_Waiter] = []
        self._answering: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        self._probing = asyncio.Lock()
        self._timeouts = TimeoutTracker()

    async def reserve(self, request: ReservationRequest) -> Admission:
        """Waits for as long as calls under way may yet leave room for the request."""
        answer: asyncio.Future[Admission] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, answer))
        self._changed.set()
        if self._answering is None or self._answering.done():
            self._answering = asyncio.create_task(self._answer_all())
        try:
            return await answer
        except asyncio.CancelledError:
            self._changed.set()
            if not answer.cancelled() and answer.result().reserves:
                self.settle(request.worst, Amount())
            raise

    def settle(self, worst: Amount, actual: Amount, *, is_unknown: bool = False) -> None:
        self._reserved -= worst
        self._unsaved += actual
        if is_unknown:
            self._unsaved_unknown += actual
        self._is_saved = False
        self._changed.set()

    def note_timeout(self, booked: Amount, *, after_probe: bool) -> None:
        self._unsaved_timed_out += booked
        self._timeouts.note_timeout(after_probe=after_probe)

    def note_answer(self) -> None:
        self._timeouts.note_answer()

    async def probe(self, call: Callable[[], Awaitable[None]]) -> None:
        """Makes the probe, unless another was answered while this one waited for its turn."""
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
            for _, answer in self._still_waiting():
                answer.set_exception(error)

    def _still_waiting(self) -> list[_Waiter]:
        self._waiting = [each for each in self._waiting if not each[1].done()]
        return self._waiting

    async def _write(self, _items: list[None]) -> None:
        waiting = sorted(self._still_waiting(), key=lambda each: each[0].terms.priority)
        requests = [request for request, _ in waiting]
        unsaved = (self._unsaved, self._unsaved_unknown, self._unsaved_timed_out)
        added, self._is_saved = Balance(*unsaved, reserved=self._reserved), True
        try:
            admissions = await retry_while_unavailable(
                partial(self._database.write, partial(self._decide, requests, added))
            )
        except BaseException:
            self._is_saved = False
            raise
        self._unsaved -= added.settled
        self._unsaved_unknown -= added.unknown
        self._unsaved_timed_out -= added.timed_out
        for (request, answer), admission in zip(waiting, admissions, strict=False):
            if answer.cancelled():
                self._is_saved = False
                continue
            answer.set_result(admission)
            if admission.reserves:
                self._reserved += request.worst

    async def _decide(
        self, requests: list[ReservationRequest], added: Balance, tx: Transaction
    ) -> list[Admission]:
        """Saves what this process has `added`, and answers requests until one must wait."""
        name, own = self._name, added.reserved
        balance = await spending.lock(tx, name, self._holder)
        timed_out = balance.timed_out + added.timed_out
        state = AccountState(
            *(tx.now, balance.spent + added.settled, balance.reserved + own, own.calls),
            pacing.demand_now(balance, tx.now, 0),
            *self._timeouts.assess(tx.now, timed_out),
        )
        if live := {x.terms.shadow_of for x in requests if x.terms.shadow_of}:
            backlogs = await run_backlogs.read(tx, live)
            state.live_backlog = sum(each.live_runs for each in backlogs.values())
        admissions = []
        for request in requests:
            if (admission := admit(request, state)) is None:
                break
            admissions.append(admission)
            if admission.paced_rate is not None and request.terms.priority is Priority.LIVE:
                state.demand += 1
            if admission.reserves:
                own += request.worst
                state.reserved += request.worst
                state.own_calls += 1
        await spending.save_settled(tx, name, balance.settled + added.settled, state.demand)
        if added.unknown.calls or added.timed_out.calls:
            await spending.save_unknown(tx, name, balance.unknown + added.unknown, timed_out)
        await spending.save_reserved(tx, name, self._holder, own)
        return admissions


class BudgetAccounts:
    """The accounts that this process has used. Runs, trials and previews share them."""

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
