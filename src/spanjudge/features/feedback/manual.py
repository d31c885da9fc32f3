"""What a person does to annotations on a page: adding one, correcting a verdict, removing one."""

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.engine.annotations.writing import withdraw_feedback
from spanjudge.evals import Output, choices_of
from spanjudge.evals.function import FunctionEvaluator
from spanjudge.features.feedback.dimensions import read_targets, save_feedback
from spanjudge.features.feedback.placing import place
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError, NotFoundError
from spanjudge.store import Transaction
from spanjudge.store.engine import annotation_writes, annotations
from spanjudge.store.engine.annotations import Annotation, AnnotationResult
from spanjudge.store.engine.targets import Target
from spanjudge.store.features.early_feedback import Feedback
from spanjudge.store.preconditions import Precondition


async def add(context: Context, target: Target, name: str, result: AnnotationResult) -> str:
    """Gives its id. Its identifier is new, so it replaces nothing."""
    identifier = f"note:{secrets.token_hex(8)}"
    return await save(context, target, name, identifier, result)


async def correct(
    context: Context,
    project: str,
    annotation_id: str,
    result: AnnotationResult,
    expected: Precondition,
) -> str:
    """Gives the correction's id. `expected` is about the correction that it replaces."""
    async with context.database.read() as tx:
        wrong = await _stored(tx, project, annotation_id)
    if wrong.annotator_kind == "HUMAN":
        raise InvalidRequestError("only an evaluator's annotation can be corrected")
    target = Target(project, wrong.target_type, wrong.trace_id, wrong.span_id, wrong.session_id)

    def check(earlier: Annotation | None) -> None:
        expected.check(f"a person's answer for '{wrong.name}'", earlier and earlier.result)

    return await save(context, target, wrong.name, correction_identifier(wrong), result, check)


async def remove(
    context: Context,
    project: str,
    annotation_id: str,
    expected: Precondition,
    remove_copies: Callable[[Transaction, CatalogSnapshot, Annotation], Awaitable[None]],
) -> None:
    async def withdraw(tx: Transaction) -> None:
        named = await _stored(tx, project, annotation_id)
        if named.is_verdict:
            raise InvalidRequestError(
                "an attachment's verdict cannot be removed; correct it instead"
            )
        locked = await annotation_writes.would_replace(tx, named)
        if locked is None or locked.id != named.id:
            raise NotFoundError(f"the annotation {named.id} has just been removed")
        expected.check(f"the annotation '{named.name}'", locked.result)
        catalog = await context.catalog.current(tx)
        await withdraw_feedback(tx, catalog, locked)
        await remove_copies(tx, catalog, locked)

    await context.database.write(withdraw)


def correction_identifier(annotation: Annotation) -> str:
    """Several verdicts may be lifted to one trace or session, and each has its own correction."""
    about = annotation.metadata if annotation.is_verdict else {}
    sources = (about.get("source_trace_id"), about.get("source_span_id"))
    return ":".join(["correction", *filter(None, sources)])


def outputs_of(catalog: CatalogSnapshot, project: str) -> dict[str, Output]:
    """By the name of each attachment."""
    return {each.spec.name: _output_of(each) for each in catalog.of_project(project)}


def _output_of(attachment: Attachment) -> Output:
    """A built-in declares no range, but gives either true or false, or a count."""
    output, evaluator = attachment.resolved.output.compiled(), attachment.evaluator
    is_declared = output.choices or output.min is not None or output.max is not None
    if is_declared or not isinstance(evaluator, FunctionEvaluator):
        return output
    is_check, threshold = evaluator.result_type is bool, output.threshold
    if is_check and threshold is None:
        return replace(output, choices=choices_of({"true": 1, "false": 0}))
    highest = max(1, threshold or 0) if is_check else None
    return replace(output, min=min(0, threshold or 0), max=highest)


async def _stored(tx: Transaction, project: str, annotation_id: str) -> Annotation:
    found = await annotations.by_id(tx, project, annotation_id)
    if found is None:
        raise NotFoundError(f"project {project!r} has no annotation {annotation_id[:100]!r}")
    return found


async def save(
    context: Context,
    target: Target,
    name: str,
    identifier: str,
    result: AnnotationResult,
    check: Callable[[Annotation | None], None] = lambda _: None,
    **metadata: Any,
) -> str:
    """Gives its id. `check` gets the annotation that it would replace, and may raise to refuse."""
    target_id = target.span_id or target.sampling_id
    async with context.database.read() as tx:
        if output := outputs_of(await context.catalog.current(tx), target.project).get(name):
            result = _within(output, name, result)
        said = result._asdict() | {"metadata": metadata}
        said |= {"name": name, "identifier": identifier, "annotator_kind": "HUMAN"}
        placed = await place(
            tx, Feedback(target.type, target_id, said, target.project, target.trace_id)
        )
        states = await read_targets(tx, context.topology, [placed] if placed else [])
    if placed is None:
        raise NotFoundError(f"project {target.project!r} has no {target.type} {target_id[:200]!r}")

    async def write(tx: Transaction) -> str:
        check(await annotation_writes.would_replace(tx, placed))
        return (await save_feedback(tx, await context.catalog.current(tx), [placed], states))[0]

    return await context.database.write(write)


def _within(output: Output, name: str, result: AnnotationResult) -> AnnotationResult:
    """The result with its choice's spelling and score. An explanation alone always fits."""
    if output.choices and (result.label, result.score) != (None, None):
        label = (result.label or "").strip().casefold()
        choice = next((x for x in output.choices if x.label.casefold() == label), None)
        if choice is None:
            labels = ", ".join(each.label for each in output.choices)
            raise InvalidRequestError(f"the label of '{name}' must be one of: {labels}")
        if choice.score is not None and result.score not in (None, choice.score):
            raise InvalidRequestError(f"the score of '{choice.label}' is {choice.score:g}")
        score = result.score if choice.score is None else choice.score
        return result._replace(label=choice.label, score=score)
    if result.score is not None and output.min is not None and result.score < output.min:
        raise InvalidRequestError(f"the score of '{name}' must be at least {output.min:g}")
    if result.score is not None and output.max is not None and result.score > output.max:
        raise InvalidRequestError(f"the score of '{name}' must be at most {output.max:g}")
    return result
