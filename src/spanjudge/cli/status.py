"""The text of `status`, with the table of funnels that other commands show too."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby
from operator import attrgetter
from typing import Any

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.text import Text

from spanjudge.catalog.attachments import describe_budget
from spanjudge.cli.terminal import console, printable, table
from spanjudge.engine.intake.delivery import RECEIVERS
from spanjudge.features.alerts.status import AlertStatus
from spanjudge.features.status.accounts import AccountStatus
from spanjudge.features.status.attachments import AttachmentStatus
from spanjudge.features.status.status import SystemStatus
from spanjudge.store.engine.funnels import FunnelState

_COUNTS = ("seen", *FunnelState)
_RECENT_CHECK = timedelta(minutes=5)


def print_status(database_name: str, current: SystemStatus) -> None:
    output = console()
    output.print(database_name)
    for section in _sections(current):
        output.print()
        output.print(section)


def funnel_report(attachments: Sequence[AttachmentStatus]) -> RenderableType:
    if not attachments:
        return "There are no attachments. Add some with `spanjudge apply CATALOG`."
    notes = [
        Text(printable(f"{_title(each)}: {count:,} {state}: {reason}"))
        for each in attachments
        for state, reasons in each.funnel.reasons.items()
        for reason, count in reasons.items()
    ]
    notes += (
        Text(printable(f"{_title(each)}: seen and sampled_out are approximate (keep: sampled)"))
        for each in attachments
        if each.funnel.approximate
    )
    return Group(_FunnelTable(attachments), *notes)


@dataclass
class _FunnelTable:
    """On a narrow terminal the project moves to the heading, so that no word is broken."""

    attachments: Sequence[AttachmentStatus]

    def __rich_console__(self, output: Console, options: ConsoleOptions) -> RenderResult:
        wide = table(["attachment", *_COUNTS], map(_funnel_row, self.attachments))
        if output.measure(wide, options=options.update_width(10_000)).maximum <= options.max_width:
            yield wide
            return
        for project, own in groupby(self.attachments, attrgetter("project")):
            headings = [printable(project), *(key.replace("_", "\n") for key in _COUNTS)]
            yield table(headings, (_funnel_row(each, f"{project}/") for each in own))


def _funnel_row(attachment: AttachmentStatus, left_out: str = "") -> Sequence[object]:
    counts = (getattr(attachment.funnel, key) for key in _COUNTS)
    return (_title(attachment).removeprefix(left_out), *counts)


def _title(attachment: AttachmentStatus) -> str:
    return f"{attachment.project}/{attachment.name}" + ("" if attachment.enabled else " (disabled)")


def _sections(current: SystemStatus) -> Iterator[RenderableType]:
    if current.projects:
        projects = (
            (each.name, each.span_count, each.trace_count, f"{each.last_stored_at:%F %T} UTC")
            for each in current.projects
        )
        yield table(["project", "spans", "traces", "last span stored"], projects)
    else:
        yield "No spans have been stored yet."
    if current.sources:
        rows = ((each.name, each.lag, _age(each.seconds_behind)) for each in current.sources)
        yield table(["source", "lag", "behind the clock"], rows)
    if dropped := sum(each.dropped_logs for each in current.sources):
        yield f"Log records dropped, with no GenAI content or no span: {dropped:,}"
    yield funnel_report(current.attachments)
    if busy := [each for each in current.attachments if each.open_runs]:
        backlog = ((_title(x), x.open_runs, _age(x.oldest_open_run_seconds)) for x in busy)
        yield table(["attachment", "open runs", "oldest"], backlog)
    if waiting := [each for each in current.attachments if each.waiting_for]:
        yield Group(*(Text(printable(f"{_title(x)} waits: {x.waiting_for}")) for x in waiting))
    if accounts := current.spending:
        headings = ["account", "calls today", "tokens", "dollars", "budget"]
        yield Group(table(headings, map(_spending_row, accounts)), *_spending_notes(accounts))
    if current.alerts:
        yield Group(*map(_alert_line, current.alerts))
    if current.destinations:
        queues = (
            (x.title, x.waiting, _age(x.oldest_seconds or 0), x.set_aside)
            for x in current.destinations
        )
        yield table(["sent to", "waiting", "oldest", "set aside"], queues)
    if objects := current.object_store:
        waiting_to_go = f"; objects yet to be deleted: {objects.to_delete:,}"
        yield printable(
            f"Spans are moved to {objects.url}{waiting_to_go * bool(objects.to_delete)}"
        )
    if current.early_feedback:
        yield f"Feedback that waits for its span, trace or session: {current.early_feedback:,}"
    if current.dead_letters:
        latest = (
            printable(f"  {x['created_at']:%F %T} {origin_of(x)}: {x['reason']}")
            for x in current.latest_dead_letters
        )
        yield Group(f"Dead letters: {current.dead_letters:,}", *latest)
    yield from map(printable, current.hints)


def _alert_line(alert: AlertStatus) -> str:
    state = f"FIRING since {alert.changed_at:%F %T} UTC" if alert.firing else "quiet"
    said = f"is {state}"
    if alert.checked_at and datetime.now(UTC) - alert.checked_at > _RECENT_CHECK:
        said = f"was last checked at {alert.checked_at:%F %T} UTC, and was {state}"
    return printable(f"Alert {alert.project}/{alert.name} {said}. {alert.summary}")


def _spending_row(account: AccountStatus) -> tuple[object, ...]:
    spent = account.spent
    usd = f"{spent.usd:,.4f}" if spent.usd or not spent.tokens else "no price"
    budget = describe_budget(account.budget) if account.budget else ""
    return account.name, spent.calls, spent.tokens, usd, budget


def _spending_notes(accounts: Sequence[AccountStatus]) -> Iterator[Text]:
    for each in accounts:
        for amount, note in (
            (each.unknown, "of that is the worst case of {} whose outcome is unknown"),
            (each.in_flight, "more is set aside for {} in flight"),
        ):
            if amount.calls:
                worst = f"${amount.usd:,.4f}" if amount.usd else f"{amount.tokens:,} tokens"
                calls = f"{amount.calls:,} call{'s' * (amount.calls > 1)}"
                yield Text(printable(f"{each.name}: {worst} {note.format(calls)}"))


def origin_of(letter: dict[str, Any]) -> str:
    if letter["topic"]:
        return f"{letter['topic']}, partition {letter['partition']}, offset {letter['offset']}"
    return "OTLP request" if letter["source"] == RECEIVERS else str(letter["source"])


def _age(seconds: float | None) -> str:
    if seconds is None:
        return "not known yet"
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.1f} s"
