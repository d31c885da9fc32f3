"""What each account has spent on judges today, and what is reserved for calls under way.

A call for a project that the topology limits is booked twice: to its own account, and to the
project's. A transaction locks at most one of each, and the project's last.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, select

from spanjudge.store.compiled import Bulk, Prepared
from spanjudge.store.schema.engine import spending
from spanjudge.store.transaction import Transaction

DAY = 86_400
RESERVATION_SECONDS = 15
"""If a process does not renew its reservation for this long, it counts as spent in full."""
PREVIEWS_PREFIX = "previews:"
PROJECT_PREFIX = "project:"

# A row's holder is the process that has reserved it, or else one of these totals.
_SETTLED = ""
_UNKNOWN = "unknown"
_TIMED_OUT = "timed out"
_DEMAND_PREFIX = "demand of "

column = spending.c


@dataclass(frozen=True, slots=True)
class Amount:
    calls: int = 0
    tokens: int = 0
    usd: float = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.calls + other.calls, self.tokens + other.tokens, self.usd + other.usd)

    def __sub__(self, other: "Amount") -> "Amount":
        return Amount(self.calls - other.calls, self.tokens - other.tokens, self.usd - other.usd)


class Balance(NamedTuple):
    """One account on one day."""

    settled: Amount = Amount()
    unknown: Amount = Amount()
    """The part of `settled` that is the worst case of calls whose usage was never reported."""
    timed_out: Amount = Amount()
    """The part of `unknown` that the provider left unanswered."""
    abandoned: Amount = Amount()
    reserved: Amount = Amount()
    """Reserved by processes other than the one that asks."""
    demand: float = 0
    updated_at: float = 0

    @property
    def spent(self) -> Amount:
        return self.settled + self.abandoned

    @property
    def spent_unknown(self) -> Amount:
        return self.unknown + self.abandoned


def day_of(now: float) -> int:
    return int(now // DAY)


def account_of(attachment_id: int) -> str:
    return f"attachment:{attachment_id}"


def account_of_previews(project: str) -> str:
    """That of attachments which were never saved. No project can use up another's."""
    return f"{PREVIEWS_PREFIX}{project}"


def account_of_project(project: str) -> str:
    return f"{PROJECT_PREFIX}{project}"


async def today(tx: Transaction) -> dict[str, Balance]:
    by_account: dict[str, list[Any]] = {}
    for row in await tx.rows(select(spending).where(column.day == day_of(tx.now))):
        by_account.setdefault(row.account, []).append(row)
    return {account: _balance(rows, tx.now) for account, rows in by_account.items()}


_ROWS = Bulk(
    spending, ("account", "day", "holder", "calls", "tokens", "usd", "demand", "updated_at")
)
_KEY = _ROWS.names[:3]
_UNCHANGED = dict.fromkeys(_ROWS.names, "{old}")
_OF_ACCOUNT = column.account == bindparam("account")
_OF_THE_DAY = Prepared(
    lambda _: select(spending).where(_OF_ACCOUNT, column.day == bindparam("day"))
)
_DEMANDS = Prepared(
    lambda _: select(spending).where(
        _OF_ACCOUNT, column.day >= bindparam("day"), column.holder.startswith(_DEMAND_PREFIX)
    )
)
_RELEASE = Prepared(
    lambda _: delete(spending).where(_OF_ACCOUNT, column.holder == bindparam("holder"))
)


async def lock(tx: Transaction, account: str, holder: str | None = None) -> Balance:
    """Locks and returns today's balance, without the reservation of `holder`."""
    await _ROWS.upsert(tx, [_row(tx, account, _SETTLED, Amount())], _KEY, **_UNCHANGED)
    rows = await _OF_THE_DAY.run(tx, account=account, day=day_of(tx.now))
    return _balance((row for row in rows if row.holder != holder), tx.now)


async def save_settled(tx: Transaction, account: str, settled: Amount, demand: float) -> None:
    await _ROWS.upsert(tx, [_row(tx, account, _SETTLED, settled, demand)], _KEY)


async def save_unknown(tx: Transaction, account: str, unknown: Amount, timed_out: Amount) -> None:
    rows = [_row(tx, account, _TIMED_OUT, timed_out), _row(tx, account, _UNKNOWN, unknown)]
    await _ROWS.upsert(tx, rows, _KEY)


async def save_reserved(tx: Transaction, account: str, holder: str, reserved: Amount) -> None:
    await _RELEASE.run(tx, account=account, holder=holder)
    if reserved.calls:
        await _ROWS.insert(tx, [_row(tx, account, holder, reserved)])


async def demands(tx: Transaction, total: str) -> dict[str, Balance]:
    """The live traffic that a project's account has seen in the last 24 hours, by own account.

    Each balance has the `demand`, and in `settled` some calls that show what one costs.
    """
    rows = await _DEMANDS.run(tx, account=total, day=day_of(tx.now) - 1)
    return {
        row.holder.removeprefix(_DEMAND_PREFIX): Balance(
            Amount(row.calls, row.tokens, row.usd), demand=row.demand, updated_at=row.updated_at
        )
        for row in sorted(rows, key=lambda each: each.day)
        if tx.now - row.updated_at < DAY
    }


async def save_demand(tx: Transaction, total: str, account: str, live: Balance) -> None:
    row = _row(tx, total, _DEMAND_PREFIX + account, live.settled, live.demand)
    await _ROWS.upsert(tx, [row], _KEY)


def _row(
    tx: Transaction, account: str, holder: str, amount: Amount, demand: float = 0
) -> tuple[Any, ...]:
    return account, day_of(tx.now), holder, amount.calls, amount.tokens, amount.usd, demand, tx.now


def _balance(rows: Iterable[Any], now: float) -> Balance:
    balance = Balance()
    for row in rows:
        amount = Amount(row.calls, row.tokens, row.usd)
        if row.holder == _SETTLED:
            balance = balance._replace(settled=amount, demand=row.demand, updated_at=row.updated_at)
        elif row.holder == _UNKNOWN:
            balance = balance._replace(unknown=amount)
        elif row.holder == _TIMED_OUT:
            balance = balance._replace(timed_out=amount)
        elif row.holder.startswith(_DEMAND_PREFIX):
            continue
        elif now - row.updated_at > RESERVATION_SECONDS:
            balance = balance._replace(abandoned=balance.abandoned + amount)
        else:
            balance = balance._replace(reserved=balance.reserved + amount)
    return balance
