"""The built-in `tool_trajectory`, which compares the tools that were called with a list."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Annotated, Any

from spanjudge.evals.built_ins.tool_calls import read_calls

_MAX_NAMES_SHOWN = 20


def _exact(tools: list[str], called: list[str]) -> str | None:
    return None if called == tools else f"Expected exactly: {_listed(tools)}."


def _in_order(tools: list[str], called: list[str]) -> str | None:
    later = iter(called)
    for index, name in enumerate(tools):
        if name not in later:  # This consumes the calls up to the match.
            after = f" after {_listed([tools[index - 1]])}" if index else ""
            return f"Missing{after}: {_listed([name])}."
    return None


def _any_order(tools: list[str], called: list[str]) -> str | None:
    missing = Counter(tools) - Counter(called)
    return f"Missing: {_listed(missing.elements())}." if missing else None


def _forbidden(tools: list[str], called: list[str]) -> str | None:
    used = sorted(set(tools).intersection(called))
    return f"Forbidden: {_listed(used)}." if used else None


# Each says what is wrong with the calls, or returns None.
_MODES: Mapping[str, Callable[[list[str], list[str]], str | None]] = {
    "exact": _exact,
    "in_order": _in_order,
    "any_order": _any_order,
    "forbidden": _forbidden,
}


def _is_mode(mode: str) -> None:
    if mode not in _MODES:
        raise ValueError(f"must be one of {', '.join(_MODES)}")


def _are_names(tools: list[str]) -> None:
    if any(name.startswith(("{", "[")) for name in tools):
        raise ValueError("takes the names of tools, as a list or as comma-separated text")


def check_tools(known: Mapping[str, Any]) -> None:
    if known.get("tools") == [] and known.get("mode", "exact") != "exact":
        raise ValueError("tools is empty, so every target would pass; for no calls use mode: exact")


def tool_trajectory(
    tools: Annotated[list[str], _are_names],
    tool_calls: object,
    mode: Annotated[str, _is_mode] = "in_order",
) -> tuple[bool, str]:
    """Whether the tools were called, by mode: exact, in_order, any_order or forbidden."""
    called = [call.name for call in read_calls(tool_calls)]
    fault = _MODES[mode](tools, called)
    return fault is None, f"{fault or ''} Called: {_listed(called)}.".lstrip()


def _listed(names: Iterable[str]) -> str:
    shown = [name[:100] for name in islice(names, _MAX_NAMES_SHOWN + 1)]
    shown[_MAX_NAMES_SHOWN:] = ["…"] * (len(shown) > _MAX_NAMES_SHOWN)
    return ", ".join(shown) or "no tool"
