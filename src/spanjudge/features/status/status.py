"""Reads the status of the whole system, with hints about what seems to be set up wrongly.

A caller of some projects gets those alone. Of what all teams share, it learns only what is slow or
down, since names, errors and counts there would tell of the others.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from spanjudge.access import current_caller
from spanjudge.catalog import CatalogSnapshot
from spanjudge.catalog.backends import Backends
from spanjudge.engine.intake.watermarks import DROPPED_SECONDS
from spanjudge.features.alerts.status import AlertStatus, read_alerts
from spanjudge.features.lookup import sees_scope, visible_letter_scopes, visible_projects
from spanjudge.features.status.accounts import AccountStatus, read_accounts
from spanjudge.features.status.attachments import AttachmentStatus, attachment_statuses
from spanjudge.features.status.destinations import KEEP_DAYS, DestinationStatus, read_destinations
from spanjudge.features.status.objects import ObjectStoreStatus, read_object_store
from spanjudge.features.traffic_hints.projects import traffic_hints
from spanjudge.runtime.context import Context
from spanjudge.store import Database, Transaction
from spanjudge.store.catalog import revision
from spanjudge.store.engine import dead_letters, spending, watermarks
from spanjudge.store.engine.projects import Project
from spanjudge.store.features import early_feedback
from spanjudge.store.features.status import busiest_sessions, sharing_traces

_LATEST_DEAD_LETTERS = 3
_PLACEHOLDERS = {"default", "none", "null", "nil", "undefined", "unknown", "anonymous", "n/a"}
_TURNS_OF_SHARED_ID = 1000
_TURNS_OF_SHARED_ID_PAST_RETENTION = 5
_SHOWN_ID_LENGTH = 100


@dataclass(frozen=True)
class SourceStatus:
    name: str
    lag: int
    """Kafka records that are not stored yet."""
    seconds_behind: float | None
    """How far its watermark trails the clock. None until every partition has been heard from."""
    lost: int
    """Kafka records that the topic's retention removed before they were read."""
    dropped_logs: int
    """Log records that were not stored, since they had no GenAI content or named no span."""


@dataclass(frozen=True)
class SystemStatus:
    projects: list[Project]
    attachments: list[AttachmentStatus]
    sources: list[SourceStatus]
    dead_letters: int
    latest_dead_letters: list[dict[str, Any]]
    hints: list[str]
    alerts: list[AlertStatus]
    destinations: list[DestinationStatus]
    """The sinks and the webhooks."""
    early_feedback: int
    """Feedback that waits for its span, trace or session."""
    spending: list[AccountStatus]
    object_store: ObjectStoreStatus | None
    seconds_behind: float | None
    """How far the slowest source trails the clock."""


async def read_status(context: Context, *, inspection_seconds: float = 0.25) -> SystemStatus:
    """`inspection_seconds` bounds the time spent on reading spans for hints."""
    caller = current_caller()
    from_spans = await traffic_hints(context, inspection_seconds) if inspection_seconds else []
    async with context.database.read() as tx:
        catalog, balances = await context.catalog.current(tx), await spending.today(tx)
        attachments = await attachment_statuses(tx, catalog, balances)
        attachments = [each for each in attachments if caller.sees(each.project)]
        alerts = [each for each in await read_alerts(tx, catalog) if caller.sees(each.project)]
        known, destinations = await visible_projects(tx), await read_destinations(tx)
        silence = {name: tx.now - at for name, at in (await watermarks.heartbeats(tx)).items()}
        sources = [
            SourceStatus(
                x.source, x.lag, max(tx.now - x.time, 0) if x.time else None, x.lost, x.dropped_logs
            )
            for x in await watermarks.as_stored(tx)
            if silence.get(x.source, 0) < KEEP_DAYS * 86_400
        ]
        objects = await read_object_store(tx, context.objects)
        behind = max(
            (x.seconds_behind for x in sources if x.seconds_behind is not None), default=None
        )
        outages = []
        if not caller.sees_all:
            outages = list(_shared_outages(objects, destinations, catalog, context.backends))
            sources, silence, destinations, objects = [], {}, [], None
        letters = await visible_letter_scopes(tx)
        accounts = await read_accounts(tx, catalog, balances, context.backends.limits.values())
        return SystemStatus(
            projects=known,
            attachments=attachments,
            sources=sources,
            dead_letters=await dead_letters.count(tx, letters),
            latest_dead_letters=await dead_letters.newest(tx, None, _LATEST_DEAD_LETTERS, letters),
            hints=[
                *outages,
                *([f"Object store: {objects.problem}"] if objects and objects.problem else ()),
                *await _traces_across_projects(tx),
                *_source_hints(sources, silence),
                *await _shared_session_ids(tx),
                *unknown_projects({x.project for x in attachments}, [x.name for x in known]),
                *from_spans,
                *_attachment_hints(attachments),
                *(f"{each.title} {each.problem}" for each in destinations if each.problem),
            ],
            alerts=alerts,
            destinations=destinations,
            early_feedback=await _count_early_feedback(tx),
            spending=[x for x in accounts if sees_scope((x.project,) if x.project else None)],
            object_store=objects,
            seconds_behind=behind,
        )


async def list_projects(database: Database) -> list[Project]:
    async with database.read() as tx:
        return await visible_projects(tx)


async def ping_database(database: Database) -> None:
    """Raises if the database cannot be read."""
    async with database.read() as tx:
        await revision(tx)


async def _count_early_feedback(tx: Transaction) -> int:
    if current_caller().sees_all:
        return (await early_feedback.totals(tx)).entries
    return sum(n for scope, n in await early_feedback.counts_by_scope(tx) if sees_scope(scope))


def _shared_outages(
    objects: ObjectStoreStatus | None,
    destinations: Sequence[DestinationStatus],
    catalog: CatalogSnapshot,
    backends: Backends,
) -> Iterator[str]:
    """What a team would notice and cannot fix."""
    advice = "Tell whoever runs spanjudge"
    if objects and objects.problem:
        yield f"The object store cannot be used, so older spans may be unreadable. {advice}"
    down = [x for x in destinations if x.failing_seconds is not None or not x.is_served]
    if any(each.kind == "sink" for each in down):
        yield f"A sink is down, so annotations reach it late. {advice}"
    for entry, alert in catalog.state.present("alert"):
        names = (each.name for each in down if each.kind == "webhook")
        usable = (name for name in names if backends.may_notify(entry.key.scope, name))
        notified = [x for x in usable if alert.get("notify") is None or x in alert["notify"]]
        if notified and alert["enabled"] and current_caller().sees(entry.key.scope):
            yield f"A webhook that the alert {entry.key.path} notifies is down. {advice}"


def _source_hints(sources: list[SourceStatus], silence: Mapping[str, float]) -> Iterator[str]:
    """`silence` has the seconds since any intake last reported on each source."""
    for each in sources:
        if each.lost:
            yield (
                f"Kafka removed up to {each.lost:,} records of {each.name} before they were read. "
                "Raise the topic's retention."
            )
    for name in sorted(silence.keys() - {each.name for each in sources}):
        if name.startswith(watermarks.LOGS_PREFIX):
            yield (
                f"Kafka has no topic {name.removeprefix(watermarks.LOGS_PREFIX)!r}, so no content "
                "comes from logs. Create it, or remove kafka.logs_topic"
            )
    for each in sources:
        if silence.get(each.name, 0) >= DROPPED_SECONDS:
            unread = f"; {each.lag:,} or more records were left unread" if each.lag else ""
            yield (
                f"No intake has had {each.name} in its topology for over an hour, so nothing waits "
                f"for it any more{unread}"
            )


async def _traces_across_projects(tx: Transaction) -> list[str]:
    return [
        f"Traces span the projects '{one}' and '{other}', and each part is judged alone. "
        f"To join them, give the topology project_aliases: {{{other}: {one}}}"
        for one, other in await sharing_traces(tx)
        if sees_scope((one, other))
    ]


async def _shared_session_ids(tx: Transaction) -> list[str]:
    """Names each session id that many conversations seem to have in common."""
    hints = []
    for each in await busiest_sessions(tx, _TURNS_OF_SHARED_ID):
        if not current_caller().sees(each.project):
            continue
        if each.turns >= _TURNS_OF_SHARED_ID:
            symptom = f"has {each.turns:,} turns or more"
        elif each.has_lost_turns and each.turns >= _TURNS_OF_SHARED_ID_PAST_RETENTION:
            symptom = "has gone on for longer than retention.spans, and is no longer judged"
        elif each.session_id.lower() in _PLACEHOLDERS and each.turns > 1:
            symptom = f"has {each.turns:,} turns, and a placeholder for an id"
        else:
            continue
        hints.append(
            f"The session {each.session_id[:_SHOWN_ID_LENGTH]!r} of project {each.project!r} "
            f"{symptom}. If conversations share that id, give each its own session.id, or name the "
            "attribute that tells them apart in the project's session_keys"
        )
    return hints


def unknown_projects(named: set[str], known: Sequence[str]) -> Iterator[str]:
    for name in sorted(named - set(known)):
        close = get_close_matches(name, known, n=1)
        others = f"; traffic has {', '.join(map(repr, known[:10]))}" if known else ""
        hint = f"; did you mean {close[0]!r}?" if close else others
        yield f"No spans of project {name!r} have been stored{hint}"


def _attachment_hints(attachments: Sequence[AttachmentStatus]) -> Iterator[str]:
    yield from filter(None, map(_problem_of, attachments))
    for each in attachments:
        if skipped := each.skipped_while_disabled:
            yield (
                f"Disabling {each.project}/{each.name} skipped {skipped:,} waiting {each.target}s. "
                "To judge them, use the button on its page or its /resume route"
            )


def _problem_of(attachment: AttachmentStatus) -> str | None:
    funnel, title = attachment.funnel, f"{attachment.project}/{attachment.name}"
    ended = funnel.succeeded + funnel.skipped + funnel.failed
    if not attachment.enabled:
        return None
    if attachment.paused:
        return f"{title} is paused: {attachment.paused.reason}"
    if funnel.filtered_out and not ended and not attachment.open_runs:
        return (
            f"{title} matches nothing: its filter has refused all {funnel.filtered_out:,} "
            f"{attachment.target}s. `spanjudge explain ID` shows the clause that fails"
        )
    for state, verb in (("skipped", "skips"), ("failed", "fails")):
        count, reasons = getattr(funnel, state), funnel.reasons[state]
        if count * 2 > ended:
            commonest = max(reasons, key=reasons.__getitem__, default="no reason was kept")
            return f"{title} mostly {verb} ({count:,} of {ended:,}): {commonest}"
    return None
