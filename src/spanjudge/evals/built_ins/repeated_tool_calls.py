"""The built-in `repeated_tool_calls`, which finds an agent that goes in circles."""

import json
from collections import Counter

from spanjudge.evals.built_ins.arguments import json_argument
from spanjudge.evals.built_ins.tool_calls import read_calls
from spanjudge.evals.errors import NotApplicableError

_MAX_CALLS_SHOWN = 5


def repeated_tool_calls(tool_calls: object) -> tuple[int, None, str | None]:
    """The number of tool calls that repeat an earlier one, with the same arguments."""
    calls = read_calls(tool_calls)
    uses = Counter(call.name for call in calls)
    if any(call.arguments is None and uses[call.name] > 1 for call in calls):
        raise NotApplicableError("a tool was called again, but its arguments were not recorded")
    alike = Counter(
        (call.name, json.dumps(json_argument("tool_calls", call.arguments), sort_keys=True))
        for call in calls
    )
    sentences = [
        f"{name[:100]} was called {times} times with the same arguments."
        for (name, _), times in alike.most_common(_MAX_CALLS_SHOWN)
        if times > 1
    ]
    return len(calls) - len(alike), None, " ".join(sentences) or None
