"""Hints in the status about projects, sessions and attachments that seem to be set up wrongly."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from spanjudge.features.status.attachments import AttachmentStatus
from spanjudge.store import Transaction
from spanjudge.store.engine import projects

_PLACEHOLDERS = {"default", "none", "null", "nil", "undefined", "unknown", "anonymous", "n/a"}
_TURNS_OF_SHARED_ID = 1000
_TURNS_OF_SHARED_ID_PAST_RETENTION = 5
_SHOWN_ID_LENGTH = 100


async def traces_across_projects(tx: Transaction) -> list[str]:
    return [
        f"Traces span the projects '{one}' and '{other}', and each part is judged alone. "
        f"To join them, give the topology project_aliases: {{{other}: {one}}}"
        for one, other in await projects.sharing_traces(tx)
    ]


async def shared_session_ids(tx: Transaction) -> list[str]:
    """Names each session id that many conversations seem to have in common."""
    hints = []
    for each in await projects.busiest_sessions(tx, _TURNS_OF_SHARED_ID):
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


def attachment_hints(attachments: Sequence[AttachmentStatus]) -> Iterator[str]:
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
