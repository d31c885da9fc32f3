"""Parses a mustache or f-string template into text, variables and sections.

mystace and `string.Formatter` only parse. Neither is used to render, because neither bounds its
work, and `str.format` can read attributes.
"""

import re
from collections.abc import Iterable, Iterator
from string import Formatter
from typing import NamedTuple

from mystace import MystaceError
from mystace.mustache_tree import MustacheTreeNode, TagType, create_mustache_tree

MAX_NESTING = 8

_NAME = re.compile(r"[\w-]+(\.[\w-]+)*")


class VariableTag(NamedTuple):
    name: str


class SectionTag(NamedTuple):
    name: str
    inverted: bool
    nodes: "tuple[Node, ...]"


Node = str | VariableTag | SectionTag


def parse_mustache(text: str) -> tuple[Node, ...]:
    """Raises ValueError."""
    try:
        return _converted(create_mustache_tree(text).children or [], depth=0)
    except MystaceError as error:
        raise ValueError(f"cannot read the mustache ({str(error).rstrip('.')})") from None
    except IndexError:
        raise ValueError("{{/}} closes no section") from None


def parse_f_string(text: str) -> tuple[Node, ...]:
    """Raises ValueError."""
    advice = "a variable is written {name}, and a brace that is only text is doubled: {{ }}"
    try:
        fields = list(Formatter().parse(text))
    except ValueError:
        raise ValueError(f"a brace is unmatched; {advice}") from None
    nodes: list[Node] = []
    for literal, name, specification, conversion in fields:
        nodes.append(literal)
        if name is None:
            continue
        if specification or conversion or not name.strip().isidentifier():
            raise ValueError(f"{{{name[:40]}...}} is not a plain variable; {advice}")
        nodes.append(VariableTag(name.strip()))
    return _joined(nodes)


def literals_of(nodes: Iterable[Node]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, str):
            yield node
        elif isinstance(node, SectionTag):
            yield from literals_of(node.nodes)


def outer_tags(nodes: Iterable[Node]) -> Iterator[VariableTag | SectionTag]:
    """Yield the tags that must name an argument. Inside a section, a name may be an item's key."""
    for node in nodes:
        if not isinstance(node, str):
            yield node
        if isinstance(node, SectionTag) and node.inverted:
            yield from outer_tags(node.nodes)


def _converted(tree: Iterable[MustacheTreeNode], depth: int) -> tuple[Node, ...]:
    if depth > MAX_NESTING:
        raise ValueError(f"sections are nested more than {MAX_NESTING} deep")
    nodes: list[Node] = []
    for node in tree:
        if node.tag_type is TagType.LITERAL:
            nodes.append(node.data)
        elif node.tag_type is TagType.PARTIAL:
            raise ValueError("partials ({{>name}}) are not supported; put their text in the prompt")
        elif node.data != "." and not _NAME.fullmatch(node.data):
            raise ValueError(
                f"{{{{{node.data[:40]}}}}} is not a variable; write {{{{name}}}} or "
                "{{name.key}}, and leave other paths to the input mapping"
            )
        elif node.children is None:
            nodes.append(VariableTag(node.data))
        else:
            inverted = node.tag_type is TagType.INVERTED_SECTION
            nodes.append(SectionTag(node.data, inverted, _converted(node.children, depth + 1)))
    return _joined(nodes)


def _joined(nodes: list[Node]) -> tuple[Node, ...]:
    """Join adjacent texts into one."""
    joined: list[Node] = []
    for node in nodes:
        if isinstance(node, str) and joined and isinstance(joined[-1], str):
            joined[-1] += node
        else:
            joined.append(node)
    return tuple(joined)
