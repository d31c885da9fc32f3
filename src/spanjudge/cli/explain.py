"""The text of `explain`, which `backfill --id` prints too."""

from collections.abc import Iterator

from spanjudge.features.explain.explain import Explanation
from spanjudge.features.explain.reasons import Finding
from spanjudge.store.engine.runs import RunStatus


def describe(explanation: Explanation, only: str | None = None) -> Iterator[str]:
    yield f"{explanation.type} {explanation.id} in project {explanation.project}"
    if explanation.expired_at:
        when = f"{explanation.expired_at:%F %T} UTC"
        yield f"  Spans of it expired at {when}. Its verdicts stand, and it is not judged again."
    if explanation.hint:
        yield f"  {explanation.hint}."
    if not explanation.attachments:
        yield "  The project has no attachments. Add some with `spanjudge apply CATALOG`."
    for attachment in explanation.attachments:
        if only not in (None, attachment.name):
            continue
        yield ""
        yield f"{attachment.name} (on {attachment.target}s)"
        for finding in attachment.findings:
            name = f" {finding.span_name!r}" if finding.span_name else ""
            which = f"{finding.target_type} {finding.id}{name}: "
            first, *rest = finding.why.split("\n")
            yield f"  {first}" if finding.id == explanation.id else f"  {which}{first}"
            yield from (f"    {line}" for line in (*rest, *_details(finding)))
        if attachment.note:
            yield f"  {attachment.note}"


def _details(finding: Finding) -> Iterator[str]:
    for annotation in finding.annotations:
        if annotation.stale:
            yield "its earlier verdict stands, marked as stale"
        yield from (annotation.explanation or "").splitlines()
    for run in finding.runs[1:]:
        if run.status is RunStatus.SUCCEEDED and not run.reused:
            said = " ".join(str(each) for each in (run.label, run.score) if each is not None)
            prompt = f", prompt version {run.prompt_version}" if run.prompt_version else ""
            versions = f"evaluator version {run.evaluator_version}{prompt}"
            yield f"earlier, at {run.finished_at:%F %T} UTC: {said} ({versions})"
