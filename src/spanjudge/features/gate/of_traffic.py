"""Gives the gate the results of `eval`: the annotations and funnels of its scratch database."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, NamedTuple, Self

from spanjudge.catalog import Attachment, Catalog, InvalidCatalogError
from spanjudge.catalog.attachments import TargetSelector, filter_of, is_written_by
from spanjudge.catalog.models import AttachmentSpec
from spanjudge.engine.targets.payloads import PayloadCutError
from spanjudge.extraction import Payload
from spanjudge.features.charts.series import output_of
from spanjudge.features.gate.report import quoted_input
from spanjudge.features.gate.requirements import Requirement
from spanjudge.features.gate.results import (
    GradedTarget,
    NoScore,
    ScoreResults,
    UngradedTarget,
    digest_of,
    is_blank,
)
from spanjudge.features.search.extract import stored_annotations, stored_payloads
from spanjudge.features.status.attachments import AttachmentStatus
from spanjudge.runtime.context import Context
from spanjudge.store.engine.annotations import FAILED_CRITERIA, SKIPPED_CRITERIA, Annotation
from spanjudge.store.engine.series import Series
from spanjudge.store.engine.targets import Target, TargetType
from spanjudge.store.features import gate


class _Origin(NamedTuple):
    """The trace or session that was judged, or whose span was."""

    project: str
    kind: TargetType
    id: str

    @classmethod
    def of_annotation(cls, annotation: Annotation) -> "_Origin":
        if trace_id := annotation.trace_id or annotation.metadata.get("source_trace_id"):
            return cls(annotation.project, "trace", trace_id)
        return cls(annotation.project, "session", annotation.session_id or "")

    @classmethod
    def of_run(cls, project: str, run: Any) -> "_Origin":
        if run.target_type == "session":
            return cls(project, "session", run.session_id)
        return cls(project, "trace", run.trace_id)

    @classmethod
    def of_container(cls, target: Target) -> "_Origin":
        return cls(target.project, target.type, target.trace_id or target.session_id or "")


class TrafficResults:
    """Call `read_inputs`, then `add` for each annotation, and then `add_funnels`."""

    def __init__(
        self, attachments: Iterable[Attachment], requirements: Sequence[Requirement]
    ) -> None:
        self._requirements = requirements
        self._attachments = {
            (x.spec.project, x.spec.name): x for x in attachments if x.spec.enabled
        }
        self._scores = {
            (project, name): ScoreResults(name, own, output_of(x, name), bool(x.judge), project)
            for (project, own), x in self._attachments.items()
            for name in x.outputs
        }
        self._digests: dict[_Origin, str | None] = {}
        self._titles: dict[_Origin, str] = {}
        self._quotable: Collection[str] = ()
        self._errors: dict[_Origin, str | None] = {}
        self._unanswered: set[_Origin] = set()

    @classmethod
    async def of_catalog(cls, context: Context, requirements: Sequence[Requirement]) -> Self:
        async with context.database.read() as tx:
            return cls((await context.catalog.current(tx)).by_id.values(), requirements)

    @property
    def scores(self) -> list[ScoreResults]:
        """A shadow has a say only if a requirement names it."""
        specs = ((x, self._attachment_of(x).spec) for x in self._scores.values())
        return [x for x, spec in specs if not spec.shadow or _is_named(spec, self._requirements)]

    def _attachment_of(self, results: ScoreResults) -> Attachment:
        return self._attachments[results.project or "", results.evaluated_by]

    async def read_inputs(self, context: Context, *, of_all: bool, as_titles: bool) -> None:
        """Without `of_all`, only what was evaluated is read, which spares a small sample."""
        # They are read again for `add`, so that they are never all in memory.
        async with aclosing(stored_annotations(context.database)) as annotations:
            judged = {_Origin.of_annotation(each) async for each in annotations}
        async with context.database.read() as tx:
            by_id = (await context.catalog.current(tx)).by_id
            ended = [(by_id[x.attachment_id], x) for x in await gate.runs_with_no_score(tx)]
        unscored = {_Origin.of_run(attachment.spec.project, run) for attachment, run in ended}
        judged |= unscored
        attached = {_container_of(each) for each in self._attachments.values()}
        masked = {each.spec.project for each in self._attachments.values() if each.mask}
        self._quotable = {project for project, _ in attached if as_titles} - masked

        def is_wanted(container: Target) -> bool:
            origin = _Origin.of_container(container)
            return origin in judged or (of_all and origin[:2] in attached)

        for kind in {each.kind for each in judged} | {kind for _, kind in attached}:
            async for located, payload in stored_payloads(context, kind, is_wanted):
                origin, said = _Origin.of_container(located.target), _input_of(kind, payload)
                self._digests[origin] = digest_of(said)
                if said and origin.project in self._quotable:
                    self._titles[origin] = quoted_input(said)
                if origin in unscored:
                    with suppress(PayloadCutError):
                        if is_blank(payload["output"]):
                            self._unanswered.add(origin)
                        self._errors[origin] = _error_in(kind, payload)
        for attachment, run in ended:
            origin = _Origin.of_run(project := attachment.spec.project, run)
            why = NoScore(run.status, run.reason)
            for name in attachment.outputs:
                self._add_ungraded(self._scores[project, name], origin, why, run.error)
        examples: dict[tuple[str, TargetType], set[str]] = {each: set() for each in attached}
        for origin, digest in self._digests.items():
            examples.get(origin[:2], set()).update((origin.id, digest or origin.id))
        for each in self._scores.values():
            each.examples = examples[_container_of(self._attachment_of(each))]

    def _title_of(self, origin: _Origin) -> str:
        return self._titles.get(origin, f"{origin.kind} {origin.id}")

    def _add_ungraded(
        self, results: ScoreResults, origin: _Origin, why: NoScore, error: str | None = None
    ) -> None:
        error = error if why.state == "failed" else self._errors.get(origin)
        results.ungraded.append(
            UngradedTarget(
                origin.id,
                self._digests.get(origin),
                why,
                self._title_of(origin),
                error if origin.project in self._quotable else None,
                has_answer=origin not in self._unanswered,
            )
        )

    def digest_for(self, annotation: Annotation) -> str | None:
        return self._digests.get(_Origin.of_annotation(annotation))

    def add(self, annotation: Annotation) -> None:
        project, name = annotation.project, annotation.name
        attachment = self._attachments.get((project, Series.of(annotation).attachment or ""))
        if attachment is None or annotation.stale or (project, name) not in self._scores:
            return
        results, origin = self._scores[project, name], _Origin.of_annotation(annotation)
        results.graded.append(
            GradedTarget(
                origin.id,
                self._digests.get(origin),
                annotation.score,
                annotation.label,
                title=self._title_of(origin),
                explanation=annotation.explanation,
            )
        )
        if not results.output.direction and (given := annotation.metadata.get("direction")):
            results.output = replace(results.output, direction=given)
        self._add_missing_criteria(attachment, annotation)

    def _add_missing_criteria(self, attachment: Attachment, annotation: Annotation) -> None:
        """Each annotation of a verdict lists them, so only the first criterion's is read."""
        failed = annotation.metadata.get(FAILED_CRITERIA, {})
        skipped = annotation.metadata.get(SKIPPED_CRITERIA, {})
        missing = {name: NoScore("failed", reason) for name, reason in failed.items()}
        missing |= {name: NoScore("skipped", reason) for name, reason in skipped.items()}
        by_name = {f"{attachment.spec.name}.{name}": why for name, why in missing.items()}
        if annotation.name == next(name for name in attachment.outputs if name not in by_name):
            for name, why in by_name.items():
                results = self._scores[annotation.project, name]
                results.unscored[why] += 1
                self._add_ungraded(results, _Origin.of_annotation(annotation), why)

    def add_funnels(self, statuses: Sequence[AttachmentStatus]) -> None:
        for status in statuses:
            funnel, unscored = status.funnel, Counter[NoScore]()
            for state in ("failed", "skipped"):
                reasons = funnel.reasons[state]
                unscored.update({NoScore(state, reason): n for reason, n in reasons.items()})
                unexplained = getattr(funnel, state) - sum(reasons.values())
                unscored[NoScore(state, "no reason was given")] = unexplained
            waits_for = status.paused.reason if status.paused else status.waiting_for
            unscored[NoScore("pending", waits_for or "it was not judged")] = funnel.pending
            attachment = self._attachments.get((status.project, status.name))
            for name in attachment.outputs if attachment else ():
                self._scores[status.project, name].unscored += unscored
        self._add_undecided({(x.project, x.name): x.funnel.filtered_out for x in statuses})

    def _add_undecided(self, filtered_out: Mapping[tuple[str, str], int]) -> None:
        """A trigger or a filter also leaves out what the attachment that it reads did not score."""
        own = {key: +each.unscored for key, each in self._scores.items()}
        for (project, _), results in self._scores.items():
            left_out = filtered_out.get((project, results.evaluated_by), 0)
            for name in self._scores_that_select_for(results):
                for (state, reason), count in own[project, name].items():
                    cause = f"it depends on {name}, which has no score: {reason}"
                    why = NoScore("skipped" if state == "skipped" else "blocked", cause)
                    results.unscored[why] = min(count, left_out)
                    theirs = self._scores[project, name].ungraded if left_out else ()
                    same = (each for each in theirs if each.why == (state, reason))
                    results.ungraded += (each._replace(why=why) for each in same)

    def _scores_that_select_for(self, results: ScoreResults) -> list[str]:
        """Those that its trigger or filter reads, and those that theirs read in turn."""
        project, names = results.project or "", [results.name]
        for name in names:  # It grows as it is read.
            attachment = self._attachment_of(self._scores[project, name])
            read = set(attachment.filter.annotation_names if attachment.filter else ())
            read |= {attachment.spec.trigger.annotation} if attachment.spec.trigger else set()
            names += [x for x in sorted(read) if (project, x) in self._scores and x not in names]
        return names[1:]


def _container_of(attachment: Attachment) -> tuple[str, TargetType]:
    return attachment.spec.project, "session" if attachment.spec.target == "session" else "trace"


def _input_of(kind: TargetType, payload: Payload) -> object:
    """A span is known by its trace's input, since its own changes with the prompt or the plan."""
    with suppress(PayloadCutError):
        if kind == "trace":
            return payload["input"]
        return [turn["input"] for turn in payload["turns"] if turn["input"]] or None
    return None


def _error_in(kind: TargetType, payload: Payload) -> str | None:
    """That of the newest turn that has one, and of its outermost span that failed."""
    for trace in reversed(payload["traces"] if kind == "session" else [payload]):
        for span in trace["spans"] if trace["error_count"] else ():
            if span["status_code"] == "ERROR":
                raised = (x["attributes"] for x in span["events"] if x["name"] == "exception")
                thrown: Mapping[str, Any] = next(raised, {})
                parts = (thrown.get(f"exception.{key}") for key in ("type", "message"))
                text = ": ".join(str(each) for each in parts if each)
                return text or span["status_message"] or f"the span '{span['name']}' failed"
    return None


def sampled_attachments(
    catalog: Catalog, requirements: Sequence[Requirement], *, of_all: bool
) -> list[AttachmentSpec]:
    """Those with a rate below 1 that the requirements depend on, or that any score does."""
    specs = [each for each in catalog.attachments if each.enabled]
    needed = [x for x in specs if (of_all and not x.shadow) or _is_named(x, requirements)]
    for spec in needed:  # It grows by the attachments whose annotations these read.
        with suppress(InvalidCatalogError):  # Applying the catalog reports that.
            read = TargetSelector(0, spec, filter_of(spec)).annotations_read
            needed += [x for x in specs if x not in needed and _writes_any(x, spec.project, read)]
    return [each for each in needed if 0 < each.sampling_rate < 1]


def _writes_any(spec: AttachmentSpec, project: str, names: Collection[str]) -> bool:
    return spec.project == project and any(is_written_by(name, spec.name) for name in names)


def _is_named(spec: AttachmentSpec, requirements: Sequence[Requirement]) -> bool:
    subjects = (each.subject.removeprefix(f"{spec.project}/") for each in requirements)
    return any(f"{x}:".startswith((f"{spec.name}:", f"{spec.name}.")) for x in subjects)
