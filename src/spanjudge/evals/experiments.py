"""Runs a task over a dataset and scores its outputs, in the caller's own process."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any, TypedDict, Unpack

from spanjudge.evals.blocking import run_blocking
from spanjudge.evals.errors import MissingArgumentError, NotApplicableError
from spanjudge.evals.evaluator import Evaluator
from spanjudge.evals.example_result import ExampleResult
from spanjudge.evals.examples import (
    RUN_FIELDS,
    example_fields,
    fields_for_a_model,
    fields_with_output,
    is_from_traffic,
    lacks_expected,
)
from spanjudge.evals.function import Function, FunctionEvaluator
from spanjudge.evals.parameters import Parameter, parameters_of
from spanjudge.evals.spend import Meter
from spanjudge.evals.task_traces import TaskTraces, collecting_traces, observed_fields
from spanjudge.evals.upload_limits import MAX_NAME
from spanjudge.evals.uploads import (
    ExperimentUpload,
    UploadableDataset,
    UploadError,
    call_sync_or_async,
    read_all,
)

logger = logging.getLogger(__name__)

Evaluators = Sequence[Evaluator | Function] | Mapping[str, Evaluator | Function]
Examples = Iterable[Mapping[str, Any]] | UploadableDataset
_TaskRunner = Callable[[ExampleResult, Executor], Awaitable[None]]
"""Calls the task on a result's example, and fills in what it gave."""

_SCORE_TIMEOUT = 300
_SECONDS_TO_STOP = 6


class ExperimentOptions(TypedDict, total=False):
    concurrency: int
    """How many examples run at once; 4 by default."""
    meter: Meter | None
    """Sees the calls of the judges that run in this process."""
    name: str | None
    project: str | None
    """Whose experiment it is, on a shared dataset. A key for one project need not say."""
    upload: bool | None
    """By default, an experiment is uploaded if its dataset is a stored one."""
    dataset_evaluators: bool | Sequence[str] | None
    """Those that the server runs: all, none or some. By default all, if you give no evaluators."""
    score_timeout: float
    """How many seconds to wait while the server's evaluators make no progress."""


@dataclass(frozen=True, repr=False)
class ExperimentResult:
    results: list[ExampleResult]
    """In the order of the dataset."""
    _upload: ExperimentUpload | None = field(default=None, compare=False)

    @property
    def id(self) -> int | None:
        """The experiment's id on the server, if it is an uploaded one."""
        return self._upload.target.id if self._upload else None

    @property
    def url(self) -> str | None:
        return self._upload.target.url if self._upload else None

    @property
    def upload_error(self) -> Exception | None:
        """Why the server lacks some results, or why its own scores are not among `results`."""
        return self._upload.error if self._upload else None

    def finish_upload(self) -> None:
        """Sends what the server lacks, and fetches its scores. Raises if that fails again."""
        run_blocking(self.async_finish_upload())

    async def async_finish_upload(self) -> None:
        if self._upload:
            await self._upload.finish()
        if self.upload_error:
            raise self.upload_error

    @property
    def means(self) -> dict[str, float]:
        """The mean of each score, over the examples that have it."""
        numbers: dict[str, list[float]] = {}
        for result in self.results:
            for name, score in result.scores.items():
                if score.score is not None:
                    numbers.setdefault(name, []).append(score.score)
        return {name: fmean(values) for name, values in numbers.items()}

    def __repr__(self) -> str:
        errors = [x for each in self.results for x in (each.error, *each.failures.values()) if x]
        parts = [f"{len(self.results)} examples"]
        parts += [f"{name} {mean:.3g}" for name, mean in self.means.items()]
        parts += [f"{len(errors)} failed, first with {errors[0]!r}"] if errors else []
        parts += [f"not finished: {self.upload_error}"] if self.upload_error else []
        parts += [self.url] if self.url else []
        return f"<experiment: {', '.join(parts)}>"


def run_experiment(
    dataset: Examples,
    task: Function | None = None,
    evaluators: Evaluators = (),
    **options: Unpack[ExperimentOptions],
) -> ExperimentResult:
    """Run `task` on each example and evaluate its output, or with no task the stored output.

    Parameters are bound by name. A failure is recorded with its example, and the others continue.
    With `client.dataset(name)` as the dataset, the results are also uploaded, and UploadError is
    raised if someone cancels the experiment.

    Each example is a dict with `input`, and perhaps `expected`, `output` and `metadata`. An
    evaluator is an `Evaluator` or a plain function, and a dict names them. Functions may be async.
    If a function's only parameter names no field, a task gets the input and an evaluator the
    output. An evaluator skips an example that lacks the expected answer that it needs.
    """
    has_stopped = threading.Event()

    async def run() -> ExperimentResult | BaseException:
        try:
            return await async_run_experiment(dataset, task, evaluators, **options)
        except (KeyboardInterrupt, SystemExit) as stop:  # They would end the shared event loop.
            return stop
        finally:
            has_stopped.set()

    try:
        outcome = run_blocking(run())
    except KeyboardInterrupt:
        has_stopped.wait(_SECONDS_TO_STOP)  # So that it can upload what it has.
        raise
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


async def async_run_experiment(
    dataset: Examples,
    task: Function | None = None,
    evaluators: Evaluators = (),
    **options: Unpack[ExperimentOptions],
) -> ExperimentResult:
    """Like `run_experiment`, on the caller's event loop."""
    stored = _dataset_to_upload_to(dataset, options)
    examples = await read_all(dataset) if isinstance(dataset, UploadableDataset) else dataset
    results = [ExampleResult(example) for example in examples]
    for index, result in enumerate(results):
        if not isinstance(result.example, Mapping) or "input" not in result.example:
            raise ValueError(f"example {index} must be a dict with the key 'input'")
    if (concurrency := options.get("concurrency", 4)) < 1:
        raise ValueError("concurrency must be at least 1")
    field_names = {name for each in results for name in example_fields(each.example)}
    is_traced = isinstance(dataset, UploadableDataset)
    run_task = _task_runner(task, field_names, is_traced=is_traced) if task else None
    named = _evaluators_by_name(evaluators, field_names.union(RUN_FIELDS if is_traced else ()))
    if stored is None:
        await _run_examples(results, run_task, named, concurrency, options.get("meter"))
        return ExperimentResult(results)

    upload = await _start_upload(stored, results, task, named, options)
    sending = asyncio.create_task(upload.keep_sending())
    try:
        await _run_examples(results, run_task, named, concurrency, options.get("meter"), upload)
    except BaseException:
        sending.cancel()
        await upload.interrupt()
        raise
    sending.cancel()
    await upload.finish()
    if upload.error:
        logger.warning(
            "Experiment %s is not finished on the server: %s. The result has all that was made "
            "here, and its finish_upload() tries again.",
            *(upload.target.id, upload.error),
        )
    return ExperimentResult(results, upload)


def _dataset_to_upload_to(
    dataset: Examples, options: ExperimentOptions
) -> UploadableDataset | None:
    """Also refuses options that are unknown, or that cannot be met."""
    if unknown := options.keys() - ExperimentOptions.__optional_keys__:
        raise TypeError(f"run_experiment takes no argument {min(unknown)!r}")
    if isinstance(dataset, UploadableDataset) and options.get("upload") is not False:
        return dataset
    if options.get("upload"):
        raise ValueError("only an experiment on client.dataset(name) can be uploaded")
    if options.get("dataset_evaluators"):
        raise ValueError("the server runs dataset_evaluators, so they need an uploaded experiment")
    return None


async def _start_upload(
    dataset: UploadableDataset,
    results: Sequence[ExampleResult],
    task: Function | None,
    evaluators: Mapping[str, Evaluator],
    options: ExperimentOptions,
) -> ExperimentUpload:
    """Comes before any call of the task, so that a wrong key or binding costs nothing."""
    if not results:
        raise ValueError("the dataset has no examples")
    wanted = options.get("dataset_evaluators")
    task_name = getattr(task, "__name__", type(task).__name__) if task else "stored outputs"
    spec = {
        "version_ids": [each.example["version_id"] for each in results],
        "name": options.get("name"),
        "task": task_name[:MAX_NAME],
        "own_evaluators": list(evaluators),
        "evaluators": [wanted] if isinstance(wanted, str) else wanted,
    }
    if project := options.get("project"):
        spec["project"] = project
    target = await call_sync_or_async(dataset.start_upload, spec)
    logger.info("Experiment %s has started: %s", target.id, target.url)
    timeout = options.get("score_timeout", _SCORE_TIMEOUT)
    return ExperimentUpload(target, results, evaluators, timeout)


async def _run_examples(
    results: Sequence[ExampleResult],
    run_task: _TaskRunner | None,
    evaluators: Mapping[str, Evaluator],
    concurrency: int,
    meter: Meter | None,
    upload: ExperimentUpload | None = None,
) -> None:
    waiting, stops = iter(results), list[BaseException]()
    # The event loop's own pool has only a few threads, whatever the concurrency.
    threads = ThreadPoolExecutor(concurrency, "spanjudge-task")

    async def evaluate(result: ExampleResult, name: str, fields: Mapping[str, Any]) -> None:
        try:
            scores = await evaluators[name].async_evaluate(fields, meter=meter)
        except NotApplicableError:
            return
        except Exception as error:
            if not (
                isinstance(error, MissingArgumentError) and lacks_expected(error.source, fields)
            ):
                result.failures[name] = error
            return
        for score in scores:
            score_name = scores.full_name(name, score.name)
            result.scores[score_name] = replace(score, name=score_name)
            if upload:
                upload.note_score(name, score_name, score.direction)
        result.failures |= {scores.full_name(name, x): why for x, why in scores.failures.items()}

    async def run_one(result: ExampleResult) -> None:
        fields, is_traffic = example_fields(result.example), is_from_traffic(result.example)
        try:
            if run_task:
                await run_task(result, threads)
            else:
                result.output = fields["output"]
            fields = fields_with_output(fields, result.output, is_traffic=is_traffic)
        except Exception as error:
            result.error = error
            return
        for name in evaluators:
            await evaluate(result, name, fields | result.observed)

    async def work() -> None:
        try:
            while not stops and (result := next(waiting, None)):
                if upload and upload.is_cancelled:
                    raise UploadError(f"experiment {upload.target.id} was cancelled on the server")
                await run_one(result)
                if upload:
                    upload.add(result)
        except asyncio.CancelledError:
            raise
        except BaseException as stop:  # Such as `sys.exit`. The calls under way still finish.
            stops.append(stop)

    try:
        await asyncio.gather(*(work() for _ in range(concurrency)))
    finally:
        threads.shutdown(wait=False)
    if stops:
        raise stops[0]


def _task_runner(task: Function, field_names: set[str], *, is_traced: bool) -> _TaskRunner:
    parameters = parameters_of(task)
    unmatched = _unmatched_parameter(parameters, field_names)
    for name, parameter in parameters.items():
        if field_names and parameter.required and name not in field_names and name != unmatched:
            raise ValueError(
                f"the task's parameter {name!r} is none of: {', '.join(sorted(field_names))}"
            )

    async def call_task(example: Mapping[str, Any], threads: Executor) -> Any:
        fields = fields_for_a_model(example)
        arguments = {name: fields[name] for name in parameters if name in fields}
        arguments |= {unmatched: fields["input"]} if unmatched else {}
        work = partial(copy_context().run, partial(task, **arguments))
        output = await asyncio.get_running_loop().run_in_executor(threads, work)
        return await output if inspect.isawaitable(output) else output

    async def run(result: ExampleResult, threads: Executor) -> None:
        traces: TaskTraces = {}
        try:
            with collecting_traces(traces) if is_traced else nullcontext():
                result.output = await call_task(result.example, threads)
        finally:
            result.trace_ids = list(traces)
        if traces:
            read = partial(observed_fields, traces, result.example, parameters)
            result.observed = await asyncio.get_running_loop().run_in_executor(threads, read)

    return run


def _evaluators_by_name(evaluators: Evaluators, field_names: set[str]) -> dict[str, Evaluator]:
    given = evaluators.items() if isinstance(evaluators, Mapping) else [("", x) for x in evaluators]
    named = {}
    for name, evaluator in given:
        if not isinstance(evaluator, Evaluator):
            evaluator = FunctionEvaluator(evaluator, name=name)
            if unmatched := _unmatched_parameter(evaluator.parameters, field_names):
                evaluator = evaluator.bind({unmatched: "output"})
        if (name := name or evaluator.name) in named:
            raise ValueError(f"two evaluators are named {name!r}; give them as a dict, by name")
        named[name] = evaluator
    return named


def _unmatched_parameter(parameters: Mapping[str, Parameter], field_names: set[str]) -> str | None:
    """The name of a function's only parameter, if no field has that name."""
    return next(iter(parameters.keys() - field_names), None) if len(parameters) == 1 else None
