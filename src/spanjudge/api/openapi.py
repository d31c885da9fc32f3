"""Completes `/openapi.json` with the docstrings of the fields of answers.

Answers are plain dataclasses, whose docstrings pydantic does not read. They are read here when the
document is first asked for, so that starting a process pays nothing for them.
"""

import ast
import inspect
import sys
from dataclasses import fields, is_dataclass
from functools import cache
from itertools import pairwise
from typing import Any

from fastapi import FastAPI


class DescribedAPI(FastAPI):
    def openapi(self) -> dict[str, Any]:
        is_new, document = self.openapi_schema is None, super().openapi()
        if is_new:
            classes = _dataclasses()
            for schema in document.get("components", {}).get("schemas", {}).values():
                properties = schema.get("properties", {})
                if found := classes.get((schema.get("title"), frozenset(properties))):
                    for base in reversed(found.__mro__):
                        _describe(properties, base)
        return document


def _dataclasses() -> dict[tuple[str, frozenset[str]], type]:
    """By name and fields, since two modules may use one name."""
    return {
        (each.__name__, frozenset(field.name for field in fields(each))): each
        for name, module in list(sys.modules.items())
        if name.startswith("spanjudge.")
        for each in list(vars(module).values())
        if isinstance(each, type) and is_dataclass(each)
    }


def _describe(properties: dict[str, Any], owner: type) -> None:
    if is_dataclass(owner):
        for name, text in _docstrings(owner.__module__).get(owner.__name__, {}).items():
            if name in properties:
                properties[name]["description"] = text


@cache
def _docstrings(module: str) -> dict[str, dict[str, str]]:
    """By class, and then by field."""
    found: dict[str, dict[str, str]] = {}
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(node, ast.ClassDef):
            for pair in pairwise(node.body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found.setdefault(node.name, {})[name] = inspect.cleandoc(text)
    return found
