"""Finds the tool calls of a trace, with their arguments and results.

A call can leave three records: the model's request, a TOOL span, and the result in the model's next
prompt. Any may be missing. Calls that appear only in a prompt are history, and do not count.
Those of sub-agents do.
"""

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import takewhile

import orjson

from spanjudge.conventions import ChatMessage, NormalizedSpan, ToolCall, calls_in
from spanjudge.extraction.model_calls import ModelCall
from spanjudge.extraction.tree import SpanTree, end_order, start_order

# The OpenAI Agents SDK's span of a handoff has neither the name nor the id of the model's call.
_HANDOFF = re.compile(r"handoff([ _]to[ _].+)?")


def tool_calls_of(tree: SpanTree, model_calls: Sequence[ModelCall]) -> list[ToolCall]:
    requested_at = _requests(model_calls)
    ran_at = _runs(tree)
    if not (model_calls or ran_at):
        return _calls_in_final_state(tree)
    request_of = _pair(list(ran_at), list(requested_at))
    run_of = {request: run for run, request in request_of.items()}
    # Parallel calls start in any order, so those that a model asked for keep the model's.
    timed = [
        (asked, _merged(request, run_of[request]) if request in run_of else request)
        for request, asked in requested_at.items()
    ]
    unrequested = [run for run in ran_at if run not in request_of]
    if len(run_of) < len(requested_at):  # A call with no span of its own may be the handoff.
        unrequested = [run for run in unrequested if not _HANDOFF.fullmatch(run.name or "")]
    timed += [(ran_at[run], run) for run in unrequested]
    return [call for _, call in sorted(timed, key=lambda pair: pair[0])]


def _merged(request: ToolCall, run: ToolCall) -> ToolCall:
    # The model names the arguments; a span may hold a bare value, or state that was injected.
    # A result that the span lacks, or that was cut off there, comes from the model's next prompt.
    return ToolCall(
        name=request.name or run.name,
        arguments=run.arguments if request.arguments is None else request.arguments,
        id=request.id or run.id,
        result=request.result if run.result is None else run.result,
    )


def _runs(tree: SpanTree) -> dict[ToolCall, int]:
    """Maps the calls that TOOL spans ran to their start times, merging duplicate records."""
    above = tree.nearest_above(lambda span: span.kind in ("TOOL", "LLM", "AGENT"))
    runs: dict[NormalizedSpan, ToolCall] = {}
    first_record: dict[NormalizedSpan, NormalizedSpan] = {}
    latest_alike: dict[Hashable, NormalizedSpan] = {}
    shown: dict[NormalizedSpan, dict[str | None, ToolCall]] = {}
    for span in (span for span in tree.parent if span.kind == "TOOL"):
        call, outer = span.tool_calls[0], above[span]
        if call.arguments is None and call.id and outer and outer.kind == "AGENT":
            if outer not in shown:  # Claude Code logs the arguments on the agent's span.
                shown[outer] = {x.id: x for each in outer.output_messages for x in each.tool_calls}
            call = replace(call, arguments=shown[outer].get(call.id, call).arguments)
        key = _by_id(call) or _by_arguments(call)
        if outer and outer.kind == "TOOL" and _may_be_same_call(outer.tool_calls[0], call):
            first = first_record[outer]
        elif (beside := latest_alike.pop(key, None)) and _overlap_across_libraries(beside, span):
            first = beside
        else:
            first = latest_alike[key] = span
        first_record[span] = first
        runs[first] = _merged(runs.get(first, call), call)
    in_order = sorted(runs, key=lambda span: start_order(span.raw))
    return {runs[span]: span.raw.start_ns for span in in_order}


def _may_be_same_call(outer: ToolCall, inner: ToolCall) -> bool:
    if outer.arguments is None or inner.arguments is None:
        return _by_name(outer) == _by_name(inner)
    return _by_value(outer) == _by_value(inner) or _by_arguments(outer) == _by_arguments(inner)


def _overlap_across_libraries(one: NormalizedSpan, other: NormalizedSpan) -> bool:
    if one.raw.origin.scope.name == other.raw.origin.scope.name:
        return False
    return max(one.raw.start_ns, other.raw.start_ns) < min(end_order(one)[0], end_order(other)[0])


def _calls_in_final_state(tree: SpanTree) -> list[ToolCall]:
    """An agent whose steps have no spans may still return its chat, with this turn at the end."""
    for span in tree.spans:
        turn = list(takewhile(lambda message: message.role != "user", span.output_messages[::-1]))
        if calls := calls_in(turn[::-1]):
            return calls
    return []


def _requests(model_calls: Sequence[ModelCall]) -> dict[ToolCall, int]:
    """Maps each call that a model asked for to its time, taking results from later prompts."""
    requested_at: dict[ToolCall, int] = {}
    awaited: dict[str, ToolCall] = {}
    latest: list[ToolCall] = []
    for call in model_calls:
        if requested_at:
            _fill_results(call.input_messages, awaited, latest)
        if any(request.by_provider for request in latest):  # A paused turn goes on in this reply.
            _fill_results(call.output_messages, awaited, ())
        latest = [replace(request) for request in call.tool_calls]
        for request in latest:
            requested_at[request] = call.span.raw.start_ns
            if request.id and request.result is None:
                awaited[request.id] = request
    return requested_at


def _fill_results(
    prompt: Sequence[ChatMessage], awaited: dict[str, ToolCall], latest: Sequence[ToolCall]
) -> None:
    # Read from the end, because some providers reuse the same ids in every turn.
    for message in reversed(prompt):
        if message.role == "tool" and (request := awaited.pop(message.tool_call_id or "", None)):
            request.result = message.content
    # Where ids are absent or made up, the results close the prompt in the order of their calls.
    closing = list(takewhile(lambda message: message.role == "tool", reversed(prompt)))
    latest = [request for request in latest if not request.by_provider]
    if len(closing) == len(latest):
        for request, message in zip(latest, reversed(closing), strict=True):
            if request.result is None or not (request.id and message.tool_call_id):
                request.result = message.content


def _pair(runs: Sequence[ToolCall], requests: Sequence[ToolCall]) -> dict[ToolCall, ToolCall]:
    """Pairs each run with its request, trying the strongest evidence first."""
    request_of: dict[ToolCall, ToolCall] = {}
    for key_of in (_by_id, _by_arguments, _by_value, _by_name):
        taken = set(request_of.values())
        waiting: dict[Hashable, deque[ToolCall]] = defaultdict(deque)
        for request in requests:
            if request not in taken and (key := key_of(request)):
                waiting[key].append(request)
        for run in runs:
            if waiting and run not in request_of and (queue := waiting.get(key_of(run))):
                request_of[run] = queue.popleft()
    return request_of


def _by_id(call: ToolCall) -> Hashable:
    return call.id


def _by_arguments(call: ToolCall) -> Hashable:
    return _by_name(call), orjson.dumps(call.arguments, option=orjson.OPT_SORT_KEYS)


def _by_value(call: ToolCall) -> Hashable:
    """A span may record the only argument without its name."""
    arguments = call.arguments
    if isinstance(arguments, dict) and len(arguments) == 1:
        [arguments] = arguments.values()
    return _by_name(call), str(arguments)


def _by_name(call: ToolCall) -> Hashable:
    """Frameworks show a tool called "Look up" to the model as `look_up`."""
    return re.sub(r"[\W_]", "", call.name or "").lower()
