"""Makes a candidate version of a judge's prompt from people's labels, and starts its test."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Any

from opentelemetry.trace import NoOpTracer

from spanjudge.access import AccessDeniedError, Permission, current_caller
from spanjudge.catalog import promotion
from spanjudge.catalog.evaluators import versions_of
from spanjudge.catalog.examples import mask_of_examples
from spanjudge.catalog.models.evaluator import AlignmentSpec, ExampleReference
from spanjudge.catalog.planning import EditPlan
from spanjudge.engine.runner.budgets.admission import NO_SPARE, OVER_BUDGET, CallTerms, Priority
from spanjudge.engine.runner.budgets.reservations import BudgetAccount, SpendMeter
from spanjudge.evals import LLM, EvaluationError, Judge, Spend
from spanjudge.evals.judges.chat import ChatRequest, Usage, likely_tokens
from spanjudge.evals.judges.guidance import as_json_line
from spanjudge.evals.judges.model import check_is_complete
from spanjudge.evals.judges.truncation import TooLongError
from spanjudge.evals.masking import Mask
from spanjudge.features.experiments import planning
from spanjudge.features.experiments.planning import ExperimentPlan, Forecast
from spanjudge.features.experiments.steps import budget_of, fields_of_example
from spanjudge.features.review import guidelines
from spanjudge.features.review.guidelines import MAX_GUIDELINES, Mistake
from spanjudge.features.review.held_out import split_labels
from spanjudge.features.review.labels import (
    LabelledItem,
    ReviewedJudge,
    labelled_items,
    read_judge,
)
from spanjudge.features.review.prompt_testing import (
    plan_test,
    refuse_while_testing,
    save_labels_as_dataset,
    work_for,
)
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError
from spanjudge.runtime.outcomes import NotCalledError
from spanjudge.store.catalog import EntryKey
from spanjudge.store.features import account_names, datasets
from spanjudge.store.preconditions import UNCONDITIONAL, Precondition, StaleEditError, entity_tag

MIN_LABELS_EACH_SIDE = 5

_MAX_EXAMPLES = 4
_TOKENS_PER_EXAMPLE = 1000
_SHARE_FOR_EXAMPLES = 0.3
_EXAMINED = 60
_GUIDELINE_TOKENS = 40 * MAX_GUIDELINES
_MIN_OUTPUT_TOKENS = 1024

_under_way: set[tuple[str, int]] = set()


@dataclass(frozen=True)
class AlignmentPlan:
    judge: ReviewedJudge
    alignment: AlignmentSpec
    """It has no guidelines yet."""
    request: ChatRequest
    mistakes: list[Mistake]
    mask: Mask
    added_tokens: int
    """About how much longer each of the judge's calls becomes."""
    test: ExperimentPlan
    """As the test will be, with the live version in the place of the candidate."""
    held_out: int

    @property
    def outline(self) -> object:
        return [self.alignment.made_from, self.test.outline]


@dataclass(frozen=True)
class AlignedVersion:
    version: int
    """The candidate. It is not live."""
    based_on: int
    guidelines: list[str]
    left_out: int
    """How many more guidelines the model wrote that quoted a case."""
    examples: int
    experiment_id: int
    """The test of both versions on the held-out labels."""


async def plan_alignment(context: Context, project: str, name: str) -> AlignmentPlan:
    """Updates the dataset of labels, and calls no model."""
    async with context.database.read() as tx:
        _check_may_align(await read_judge(tx, context, project, name))
    dataset = (await save_labels_as_dataset(context, project, name)).dataset
    async with context.database.read() as tx:
        judge = await read_judge(tx, context, project, name)
        await refuse_while_testing(tx, judge)
        items = [
            x for x in await labelled_items(tx, judge) if x.version_id and judge.accepts(x.label)
        ]
        taught, held_out = await split_labels(tx, items)
        if min(len(taught), len(held_out)) < MIN_LABELS_EACH_SIDE:
            raise InvalidRequestError(
                f"aligning needs {MIN_LABELS_EACH_SIDE} labels to learn from and "
                f"{MIN_LABELS_EACH_SIDE} from other sessions to test on, and {judge.name} has "
                f"{len(taught)} and {len(held_out)}; review more verdicts"
            )
        wrong, right = _by_agreement(judge, taught)
        ids = (each.version_id or 0 for each in (*wrong, *right))
        stored = {each.example.version_id: each for each in await datasets.stored_by_id(tx, ids)}
    attachment, state, model = judge.attachment, judge.catalog.state, _model_of(judge)
    live = attachment.resolved.prompt_version or 0
    literals = attachment.spec.input_mapping.literal_mapping
    variables = [each for each in model.prompt.variables if each not in literals]
    mask = mask_of_examples((each for _, each in state.present("attachment")), project)
    wrong, right = ([x for x in side if x.version_id in stored] for side in (wrong, right))

    def values_of(item: LabelledItem) -> dict[str, Any]:
        fields = fields_of_example(stored[item.version_id or 0].example)
        return mask.apply({each: fields.get(each) for each in variables})

    def prepare() -> tuple[ChatRequest, list[Mistake], dict[int, float]]:
        mistakes = [
            Mistake(values_of(x), _said(x, live), x.label, mask.apply({"": x.explanation})[""])
            for x in wrong
        ]
        limits = (model.max_input_tokens, max(model.max_output_tokens, _MIN_OUTPUT_TOKENS))
        asked = guidelines.request_for(_described(judge, mask), mistakes, model.marker, *limits)
        sizes = {id(x): likely_tokens(as_json_line(values_of(x))) for x in (*wrong, *right)}
        return *asked, sizes

    request, mistakes, sizes = await asyncio.to_thread(prepare)
    if not mistakes:
        raise InvalidRequestError(
            "no disagreement fits beside the prompt; raise the judge's max_input_tokens"
        )
    room = model.max_input_tokens * _SHARE_FOR_EXAMPLES / len(attachment.outputs)
    # An example is only text, so it cannot be a case whose images the judge was sent.
    beside = model.parameters.keys() - model.prompt.variables
    with_images = {key for key, x in stored.items() if any(map(x.example.metadata.get, beside))}
    shown = _choose_examples(
        [x for x in (*wrong, *right) if x.version_id not in with_images], sizes, room
    )
    alignment = AlignmentSpec(
        project=project,
        criterion=judge.question.criterion,
        dataset=dataset.name,
        variables=variables,
        examples=[
            ExampleReference(id=stored[x.version_id or 0].origin_id, annotation=x.annotation_id)
            for x in shown
        ],
        made_from=entity_tag([live, [message.content for message in request.messages]]),
    )
    for version, definition in state.history_of(attachment.resolved.prompt or "").items():
        if any(x["made_from"] == alignment.made_from for x in definition.get("alignments") or ()):
            raise InvalidRequestError(
                f"version {version} was made from these same disagreements; test that version, "
                "or review more verdicts"
            )
    work = work_for(judge, [live], held_out)
    candidate = work_for(judge, [live], [replace(each, versions={}) for each in held_out])
    added = round(_GUIDELINE_TOKENS + sum(sizes[id(each)] for each in shown))
    test = ExperimentPlan(
        dataset.id, [*work, *candidate], attachment_id=attachment.id, project=project
    )
    return AlignmentPlan(judge, alignment, request, mistakes, mask, added, test, len(held_out))


def _check_may_align(judge: ReviewedJudge) -> None:
    """Saving the candidate would be refused too, but only after the call for guidelines is paid."""
    prompt = EntryKey("prompt", "", judge.attachment.resolved.prompt or "")
    if not current_caller().may(Permission.EDIT, judge.catalog.state.owner(prompt)):
        raise AccessDeniedError(
            f"aligning saves a new version of the {prompt}, which is shared, so only an admin of "
            "all projects may do it; test the versions that it has, or give "
            f"{judge.attachment.spec.name} a prompt and an evaluator of your project's own"
        )


def _model_of(judge: ReviewedJudge) -> Judge:
    assert judge.attachment.judge
    return judge.attachment.judge


def _llm_of(judge: ReviewedJudge) -> LLM:
    llm = _model_of(judge).llm
    assert isinstance(llm, LLM)
    return llm


def _said(item: LabelledItem, live: int) -> str:
    """An aligned version is tested only on held-out labels, so an earlier one may stand in."""
    return item.versions[live if live in item.versions else max(item.versions)].label


def _by_agreement(
    judge: ReviewedJudge, items: Sequence[LabelledItem]
) -> tuple[list[LabelledItem], list[LabelledItem]]:
    """Returns some of the judge's mistakes, and some that it got right.

    The live version's verdicts come first, then labels with an explanation, then the newest.
    """
    live = judge.attachment.resolved.prompt_version or 0
    judged = [each for each in reversed(items) if each.versions]
    judged.sort(key=lambda each: (live not in each.versions, not each.explanation))
    if not judged:
        raise InvalidRequestError(f"version {live} has judged none of the labels; test it first")
    wrong = [each for each in judged if not judge.agrees(each.label, _said(each, live))]
    if not wrong:
        raise InvalidRequestError(
            f"the judge agrees with all {len(judged)} labels that are not held out, "
            "so there is nothing to learn; review more verdicts"
        )
    right = [each for each in judged if judge.agrees(each.label, _said(each, live))]
    return wrong[:_EXAMINED], right[:_EXAMINED]


def _choose_examples(
    items: Sequence[LabelledItem], sizes: Mapping[int, float], room: float
) -> list[LabelledItem]:
    """Takes each label in turn, since examples of one label would only tilt the judge to it.

    None is cut, because its label may rest on any part of it.
    """
    by_label: dict[str, list[LabelledItem]] = {}
    for item in items:
        is_kept = item.annotation_id or not item.target  # Or its label has expired already.
        if is_kept and sizes[id(item)] <= min(_TOKENS_PER_EXAMPLE, room / 2):
            by_label.setdefault(item.label, []).append(item)
    chosen: list[LabelledItem] = []
    for item in filter(None, chain.from_iterable(zip_longest(*by_label.values()))):
        if len(chosen) < _MAX_EXAMPLES and sizes[id(item)] <= room:
            room -= sizes[id(item)]
            chosen.append(item)
    return chosen


def _live_alignments(judge: ReviewedJudge) -> list[dict[str, Any]]:
    resolved = judge.attachment.resolved
    live = judge.catalog.state.prompt_versions[resolved.prompt or "", resolved.prompt_version or 0]
    return list(live.get("alignments") or ())


def _described(judge: ReviewedJudge, mask: Mask) -> dict[str, Any]:
    """What the model that writes guidelines is told of the judge."""
    output, criterion = judge.output, judge.question.criterion
    choices = {each.label: each.description or "" for each in output.choices}
    own = (each for each in _live_alignments(judge) if each["criterion"] == criterion)
    literals = judge.attachment.spec.input_mapping.literal_mapping
    described = {
        "prompt": "\n".join(message.content for message in _model_of(judge).prompt.messages),
        "fixed values": mask.apply(dict(literals)),
        "question": getattr(output, "description", "") or criterion,
        "answers": choices or f"a number from {output.min:g} to {output.max:g}",
        "present guidelines": [line for each in own for line in each["guidelines"]],
    }
    return {key: value for key, value in described.items() if value}


async def forecast_alignment(context: Context, plan: AlignmentPlan) -> Forecast:
    llm = _llm_of(plan.judge)

    def beyond_the_live_version() -> Spend:
        writing = llm.spend_of(Usage(plan.request.likely_input_tokens, _GUIDELINE_TOKENS))
        longer = llm.spend_of(Usage(plan.added_tokens, 0))
        count = plan.held_out
        return writing + Spend(0, longer.input_tokens * count, 0, longer.usd and longer.usd * count)

    found = await planning.forecast(
        context, plan.test, await asyncio.to_thread(beyond_the_live_version)
    )
    summary = (
        f"One call draws guidelines from {_counted(len(plan.mistakes), 'disagreement')}. With "
        f"{_counted(len(plan.alignment.examples), 'example')} they add about "
        f"{plan.added_tokens:,} tokens to each of the new version's calls. It is then tested on "
        f"the held-out labels. In all: {found.summary}"
    )
    return replace(found, summary=summary, etag=entity_tag(plan.outline))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


async def align(
    context: Context, plan: AlignmentPlan, expected: Precondition = UNCONDITIONAL
) -> AlignedVersion:
    """Call `forecast_alignment` first, which checks the plan.

    A crash before the candidate is saved leaves nothing, and one after it leaves a candidate that
    can be tested like any other. The test goes on after a restart.
    """
    expected.check("what the estimate covers", plan.outline)
    judge = plan.judge
    spec, live = judge.attachment.spec, judge.attachment.resolved.prompt_version or 0
    with _one_at_a_time(judge):
        written = await _write_guidelines(context, plan)
        own_text = as_json_line(_described(judge, plan.mask))
        checked = (written[: 4 * MAX_GUIDELINES], plan.mistakes, own_text, plan.mask)
        kept = await asyncio.to_thread(guidelines.without_quotations, *checked)
        alignment = plan.alignment.model_copy(update={"guidelines": kept[:MAX_GUIDELINES]})
        if not (alignment.guidelines or alignment.examples):
            raise InvalidRequestError(
                "the model wrote no usable guideline, and the cases are too long to be examples"
            )
        version = await _save_candidate(context, judge, alignment)
        test = await plan_test(context, spec.project, judge.name, [live, version])
        experiment_id = await planning.start(context, test)
    counts = (len(checked[0]) - len(kept), len(alignment.examples))
    return AlignedVersion(version, live, alignment.guidelines, *counts, experiment_id)


@contextmanager
def _one_at_a_time(judge: ReviewedJudge) -> Iterator[None]:
    """Saves a second click its call. Between processes, saving the candidate decides."""
    if (key := (judge.catalog.state.mark, judge.attachment.id)) in _under_way:
        raise InvalidRequestError(f"{judge.name} is being aligned already; wait for its candidate")
    _under_way.add(key)
    try:
        yield
    finally:
        _under_way.discard(key)


async def _write_guidelines(context: Context, plan: AlignmentPlan) -> list[str]:
    llm = _llm_of(plan.judge)
    attachment = plan.judge.attachment
    name = account_names.account_of_experiments(attachment.spec.project)
    account = BudgetAccount(context.database, name, attachment.limits)
    try:
        terms = CallTerms(budget_of(llm, None), llm, Priority.BACKGROUND)
        with SpendMeter(account, terms, None) as meter:
            return guidelines.guidelines_in(await _ask(plan, meter))
    except NotCalledError as error:
        is_spent = error.outcome.reason in (NO_SPARE, OVER_BUDGET)
        cause = "today's budget for experiments does not cover it" if is_spent else str(error)
    except (EvaluationError, ValueError) as error:
        cause = str(error)
    finally:
        await account.save()
    raise InvalidRequestError(f"the call for guidelines failed, and nothing was saved: {cause}")


async def _ask(plan: AlignmentPlan, meter: SpendMeter) -> str:
    """If the model's context overflows, asks again with half as much."""
    request, model = plan.request, _model_of(plan.judge)
    while True:
        try:
            reply = await model.llm.ask(request, NoOpTracer(), meter)
        except TooLongError:
            about = (_described(plan.judge, plan.mask), plan.mistakes, model.marker)
            limits = (request.likely_input_tokens // 2, request.max_output_tokens)
            request, fitting = guidelines.request_for(*about, *limits)
            if not fitting:
                raise
        else:
            check_is_complete(reply, request)
            return reply.text


async def _save_candidate(context: Context, judge: ReviewedJudge, alignment: AlignmentSpec) -> int:
    evaluator, resolved = judge.attachment.spec.evaluator, judge.attachment.resolved
    key = EntryKey("prompt", "", resolved.prompt or "")

    def check(plan: EditPlan) -> None:
        now = (plan.before.version(key), versions_of(evaluator, plan.before)[1])
        if now != (judge.catalog.state.version(key), resolved.prompt_version):
            raise StaleEditError(f"the {key} was changed meanwhile; nothing was saved")

    others = [each for each in _live_alignments(judge) if each["criterion"] != alignment.criterion]
    changes = {"alignments": [*others, alignment]}
    return await promotion.save_candidate(
        context.editor, evaluator, changes, check=check, aligned_in=alignment.project
    )
