"""Reads the parameters of `evaluate` from Python source, without running it."""

import ast
import re
import sys
import warnings
from typing import Any

from spanjudge.evals.code.program import SourceError
from spanjudge.evals.parameters import Parameter

_SANDBOX_PYTHON = (3, 14)
_TYPES = {"str": str, "bool": bool, "list[str]": list[str], "List[str]": list[str]}
_OR_NONE = re.compile(r"^(?:typing\.)?Optional\[(.*)\]$|^(.*) \| None$")
# Type aliases and parameters, `except A, B`, t-strings, and the freer f-strings.
_NEWER_SYNTAX = re.compile(
    r"""^\s*(type \w+|(def|class) \w+\[|except\*? [\w.]+,)|\b(t|r?f|fr)["']""", re.IGNORECASE
)


def python_parameters(source: str) -> dict[str, Parameter]:
    """Raises SourceError."""
    signature = _evaluate_in(source).args
    no_defaults: list[ast.expr | None] = [None] * (len(signature.args) - len(signature.defaults))
    defaults = [*no_defaults, *signature.defaults, *signature.kw_defaults]
    return {
        each.arg: Parameter(each.arg, _type_of(each), default is None, _value_of(default))
        for each, default in zip([*signature.args, *signature.kwonlyargs], defaults, strict=True)
    }


def _evaluate_in(source: str) -> ast.FunctionDef:
    for node in reversed(_parse(source).body):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == "evaluate":
            if isinstance(node, ast.AsyncFunctionDef):
                problem = "the Python sandbox has no event loop, so leave out `async`"
            elif node.args.posonlyargs or node.args.vararg:
                problem = "arguments are passed by name, so leave out `/` and `*args`"
            elif node.args.kwarg and not (node.args.args or node.args.kwonlyargs):
                problem = "only named parameters get a value, so name them: `evaluate(output)`"
            else:
                return node
            raise SourceError(problem, source, node.lineno)
    raise SourceError("the source needs a top-level function such as `def evaluate(output):`")


def _parse(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            # Some syntax errors, such as a `return` outside a function, are the compiler's to find.
            compile(source, "<evaluator>", "exec", dont_inherit=True)
            return ast.parse(source)
    except SyntaxError as error:
        problem = f"{type(error).__name__}: {error.msg}"
        if sys.version_info < _SANDBOX_PYTHON and _NEWER_SYNTAX.search(error.text or ""):
            own = f"{sys.version_info.major}.{sys.version_info.minor}"
            problem += f" (sources are read by Python {own}, which refuses newer syntax"
            problem += " even if the sandbox would take it)"
        raise SourceError(problem, source, error.lineno) from None
    except (RecursionError, MemoryError):
        raise SourceError("the source is nested too deeply") from None


def _type_of(argument: ast.arg) -> Any:
    if argument.annotation is None:
        return object
    try:
        text = ast.unparse(argument.annotation).strip("'")
    except RecursionError:
        return object
    return _TYPES.get(_OR_NONE.sub(r"\1\2", text), object)


def _value_of(default: ast.expr | None) -> Any:
    """A default's value, for display only: the sandbox computes the real one."""
    try:
        value = default and ast.literal_eval(default)
    except (ValueError, TypeError, RecursionError):
        return None
    return value if isinstance(value, str | int | float) else None
