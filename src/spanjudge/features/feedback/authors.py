"""The identifiers of labels, corrections and notes, which say whose each one is.

An identifier ends with a digest of its author's id, so a write can replace only its author's own.
"""

import hashlib
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, cast

from spanjudge.access import Permission, current_caller
from spanjudge.store.engine.annotations import QUEUE_PREFIX, Annotation
from spanjudge.store.engine.targets import Target
from spanjudge.store.features.review import HumanLabel

ManualKind = Literal["review", "review-queue", "correction", "note"]

_MANUAL = re.compile(
    rf"(review(:.*)?|{QUEUE_PREFIX}.*|note:[0-9a-f]{{16}}"
    r"|correction(:(?P<trace>[0-9a-f]{32}))?(:(?P<span>[0-9a-f]{16}))?)(@[0-9a-f]{16})?",
    re.DOTALL,
)
_SIGNED = re.compile(r"@[0-9a-f]{16}\Z")


def own_identifier(kind: ManualKind, *parts: str | None) -> str:
    """With no login, it has no author."""
    return ":".join([kind, *filter(None, parts)]) + _signature()


def reviewer_id(browser: str) -> str:
    """Tells reviewers apart. People who share a key or have no login differ by their browser."""
    return own_browser(browser) + _signature()


def own_browser(browser: str) -> str:
    """Empty for someone who has logged in as a person, who is one reviewer in all browsers."""
    caller_id = current_caller().id
    return browser if not caller_id or caller_id.startswith("key:") else ""


def manual_kind(identifier: str, metadata: Mapping[str, Any]) -> ManualKind | None:
    """None for feedback and verdicts. Programs use `review` too, but without Review's metadata."""
    if not _MANUAL.fullmatch(identifier):
        return None
    kind = cast(ManualKind, re.split("[:@]", identifier)[0])
    return None if kind == "review" and not metadata.keys() >= {"run_id", "drawn"} else kind


def is_reserved(identifier: str, metadata: Mapping[str, Any]) -> bool:
    """Whether feedback could replace or pass for a named author's, a queue's or a drawn label."""
    is_signed = _MANUAL.fullmatch(identifier) and _SIGNED.search(identifier)
    return bool(is_signed) or manual_kind(identifier, metadata) in ("review", "review-queue")


def precedence(answer: Annotation | HumanLabel) -> tuple[bool, datetime | None]:
    """The highest counts: the latest, but a named author's before what any app could have sent."""
    return answer.author is not None, answer.updated_at


def answered_target(annotated: Target, identifier: str) -> Target:
    """When a verdict annotates its target's parent, a correction's identifier names the target."""
    found = _MANUAL.fullmatch(identifier)
    return annotated.narrowed_to(found["trace"], found["span"]) if found else annotated


def may_remove(annotation: Annotation) -> bool:
    """A reviewer may remove their own, and an admin any that is not a verdict."""
    caller, project = current_caller(), annotation.project
    is_own = annotation.author is not None and annotation.identifier.endswith(_signature())
    needed = Permission.REVIEW if is_own else Permission.EDIT
    return not annotation.is_verdict and caller.may(needed, project)


def _signature() -> str:
    caller_id = current_caller().id
    return caller_id and "@" + hashlib.sha256(caller_id.encode(errors="replace")).hexdigest()[:16]
