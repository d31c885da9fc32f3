"""What does a judge get to read?

>>> prompt = Prompt([("user", "Is this polite? {{output}}")])
>>> prompt.variables
('output',)
>>> prompt.render({"output": "Thanks & {{goodbye}}"})
[Message(role='user', content='Is this polite? Thanks & {{goodbye}}')]


The text stays as it is, and the block's delimiters change. If an answer holds `</answer>`, the
prompt's own tags become `<answer-3f9a1c2e>` and `</answer-3f9a1c2e>`. The mark is a hash of the
text, so the text cannot foresee it, and the same input still gives the same prompt.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from spanjudge.evals.json_values import as_text
from spanjudge.evals.judges.prompt_syntax import (
    Node,
    Section,
    Variable,
    literals_of,
    outer_tags,
    parse_f_string,
    parse_mustache,
)

MAX_MESSAGES = 100
MAX_TEMPLATE_CHARACTERS = 100_000
ROLES = ("system", "developer", "user", "assistant")

TemplateFormat = Literal["mustache", "f-string"]
Messages = str | Iterable[tuple[str, str] | Mapping[str, str]]
"""A user's message alone; or pairs, or dicts, of role and content."""

_PARSERS = {"mustache": parse_mustache, "f-string": parse_f_string}

MAX_STEPS = 500_000
MAX_CHARACTERS = 64_000_000

_TURN_START = re.compile(r"^(?=user: )(?<=\n)", re.MULTILINE)
_ABSENT = object()

_DELIMITER = re.compile(
    r"""
      </?(?P<tag>[A-Za-z_][\w.:-]*)(?=[\s>])
    | \[(?P<bracket>(?:BEGIN|START|END)\b[^\]\n]{0,40})(?=\])
    | (?P<fence>`{3,}\w* | "{3,} | '{3,} | ^[-=*~\#]{3,}(?=[ \t\r]*$))
    """,
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)
_CONTROL_TOKEN = re.compile(r"<\|(\w{1,40})\|>")


class Message(NamedTuple):
    role: str
    content: str


class TemplateError(ValueError):
    """A prompt cannot be read or filled in. `index` counts messages from 0; None is all of them."""

    def __init__(self, cause: str, index: int | None = None) -> None:
        super().__init__(cause if index is None else f"messages[{index}]: {cause}")
        self.cause = cause
        self.index = index


class MissingValueError(TemplateError):
    """The prompt is sound, but these arguments lack something that it names."""


def messages_of(given: Messages) -> list[Message]:
    """Raises TemplateError."""
    messages = []
    for index, each in enumerate([("user", given)] if isinstance(given, str) else given):
        match each:
            case {"role": str(role), "content": str(content)} | (str(role), str(content)):
                if role not in ROLES:
                    raise TemplateError(f"the role must be one of {', '.join(ROLES)}", index)
                messages.append(Message(role, as_text(content)))
            case _:
                raise TemplateError("a message needs a role and a content, both text", index)
    if not messages:
        raise TemplateError("a prompt needs at least one message")
    return messages


class Filled(NamedTuple):
    """The text of one variable or loop, as its turns or items; else as a single unit."""

    name: str
    units: Sequence[str]


Piece = str | Filled


def text_of(pieces: Iterable[Piece]) -> str:
    return "".join(piece if isinstance(piece, str) else "".join(piece.units) for piece in pieces)


class Prompt:
    """Message templates. Values go in as plain text, structures as JSON, and are not read again."""

    def __init__(self, messages: Messages, template_format: TemplateFormat = "mustache") -> None:
        if template_format not in _PARSERS:
            raise TemplateError(f"template_format must be one of {', '.join(_PARSERS)}")
        self.messages = tuple(messages_of(messages))
        self.template_format = template_format
        if len(self.messages) > MAX_MESSAGES:
            raise TemplateError(f"a prompt may have at most {MAX_MESSAGES} messages")
        if sum(len(message.content) for message in self.messages) > MAX_TEMPLATE_CHARACTERS:
            raise TemplateError(f"a prompt may have at most {MAX_TEMPLATE_CHARACTERS:,} characters")
        self._templates = [self._parse(index) for index in range(len(self.messages))]
        nodes = [node for template in self._templates for node in template]
        tags = list(outer_tags(nodes))
        self.variables = tuple(dict.fromkeys(tag.name.partition(".")[0] for tag in tags))
        self.optional = frozenset(t.name for t in tags if isinstance(t, Section) and t.inverted)
        """The names that may be missing, because `{{^name}}` says what to write then."""
        self._delimiters = Delimiters(literals_of(nodes))

    def __repr__(self) -> str:
        return f"<prompt of {', '.join(self.variables) or 'no variables'}>"

    def render(self, arguments: Mapping[str, Any]) -> list[Message]:
        """Raises TemplateError."""
        filled = zip(self.messages, self.fill(arguments), strict=True)
        return [Message(message.role, text_of(pieces)) for message, pieces in filled]

    def fill(self, arguments: Mapping[str, Any]) -> list[list[Piece]]:
        """Each message as pieces, for cutting. Raises TemplateError."""
        scope = {name: arguments.get(name) for name in self.variables}
        filling = Filling(self.optional)
        filled = self._fill(filling, scope)
        if mark := self._delimiters.marker_for(filling.values):
            return self._fill(Filling(self.optional, mark), scope)
        return filled

    def _parse(self, index: int) -> tuple[Node, ...]:
        try:
            nodes = _PARSERS[self.template_format](self.messages[index].content)
        except ValueError as error:
            raise TemplateError(str(error), index) from None
        if any(tag.name == "." for tag in outer_tags(nodes)):
            raise TemplateError("{{.}} means a section's item, but stands in no section", index)
        return nodes

    def _fill(self, filling: "Filling", scope: dict[str, Any]) -> list[list[Piece]]:
        filled = []
        for index, template in enumerate(self._templates):
            try:
                filled.append(list(filling.pieces(template, (scope,))))
            except NoValueError as error:
                raise MissingValueError(str(error), index) from None
            except ValueError as error:
                raise TemplateError(str(error), index) from None
        return filled


class NoValueError(ValueError):
    """The template names something that the arguments lack."""


class Filling:
    """One rendering of a prompt, with its count of work done. Raises ValueError."""

    def __init__(
        self, optional: frozenset[str], rewrite: Callable[[str], str] | None = None
    ) -> None:
        self.values: list[str] = []
        self._optional = optional
        self._rewrite = rewrite
        self._steps = self._characters = 0

    def pieces(self, nodes: Iterable[Node], scopes: tuple[Any, ...]) -> Iterator[Piece]:
        """`scopes` holds the arguments, then the item of each open section."""
        self._count("")
        for node in nodes:
            if isinstance(node, str):
                yield self._count(self._rewrite(node) if self._rewrite else node)
            elif isinstance(node, Variable):
                yield self._variable(node.name, scopes)
            else:
                yield from self._section(node, scopes)

    def _variable(self, name: str, scopes: tuple[Any, ...]) -> Filled:
        value = _look_up(name, scopes)
        is_outer = len(scopes) == 1
        if value is _ABSENT or (value is None and is_outer):
            if name not in self._optional:
                where = "" if is_outer else " in its section, and is used nowhere outside one"
                raise NoValueError(f"{name!r} has no value{where}")
            value = None
        if name in self._optional and value in ([], {}):
            value = None  # Its inverted section speaks for it.
        units = [self._count(without_control_tokens(unit)) for unit in _units(value)]
        self.values += units
        return Filled(name, units)

    def _section(self, section: Section, scopes: tuple[Any, ...]) -> Iterator[Piece]:
        self._count("")
        value = _look_up(section.name, scopes)
        is_given = value is not _ABSENT and bool(value)
        if section.inverted and not is_given:
            yield from self.pieces(section.nodes, scopes)
        elif section.inverted or not is_given:
            return
        elif isinstance(value, list | tuple):
            items = [text_of(self.pieces(section.nodes, (*scopes, item))) for item in value]
            yield Filled(section.name, items)
        else:
            yield from self.pieces(section.nodes, (*scopes, value))

    def _count(self, text: str) -> str:
        self._steps += 1
        self._characters += len(text)
        if self._steps > MAX_STEPS:
            raise ValueError(f"filling it in takes more than {MAX_STEPS:,} steps")
        if self._characters > MAX_CHARACTERS:
            raise ValueError(f"filled in, it has more than {MAX_CHARACTERS:,} characters")
        return text


def _look_up(name: str, scopes: tuple[Any, ...]) -> Any:
    if name == ".":
        return scopes[-1]
    first, *keys = name.split(".")
    holders = (scope for scope in reversed(scopes) if isinstance(scope, Mapping))
    value = next((scope[first] for scope in holders if first in scope), _ABSENT)
    for key in keys:
        if isinstance(value, Mapping):
            value = value.get(key, _ABSENT)
        elif isinstance(value, list | tuple) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return _ABSENT
    return value


def _units(value: Any) -> list[str]:
    """They add up to the value as text, or as JSON."""
    if value is None:
        return [""]
    if isinstance(value, list | tuple) and len(value) > 1:
        items = [as_text([item])[1:-1] for item in value]
        return [f"[{items[0]}, ", *(f"{item}, " for item in items[1:-1]), f"{items[-1]}]"]
    return _TURN_START.split(as_text(value))


class Delimiters:
    """The tags, fences and `[END ...]` lines that a template's own text holds."""

    def __init__(self, literals: Iterable[str]) -> None:
        found = (match for text in literals for match in _DELIMITER.finditer(text))
        closers = {_closer(match) for match in found if not match["tag"] or match[0][1] == "/"}
        self._closers = [re.compile(closer, re.IGNORECASE) for closer in closers]

    def marker_for(self, values: Iterable[str]) -> Callable[[str], str] | None:
        """A function that marks the delimiters which these values hold; None if they hold none."""
        if not self._closers:
            return None
        text = "\n".join(values)
        held = {closer.pattern for closer in self._closers if closer.search(text)}
        if not held:
            return None
        mark = hashlib.sha256(text.encode()).hexdigest()[:8]

        def marked(match: re.Match[str]) -> str:
            return f"{match[0]}-{mark}" if _closer(match) in held else match[0]

        return lambda literal: _DELIMITER.sub(marked, literal)


def without_control_tokens(value: str) -> str:
    """A server that runs an open model reads `<|im_end|>` as the end of the message."""
    return _CONTROL_TOKEN.sub(r"<| \1 |>", value)


def _closer(delimiter: re.Match[str]) -> str:
    """A pattern for what a model might take as the end of this delimiter's block."""
    if delimiter["tag"]:
        return rf"<\s{{0,9}}/\s{{0,9}}{re.escape(delimiter['tag'].lower())}(?![\w-])"
    return r"\[\s{0,9}END\b" if delimiter["bracket"] else re.escape(delimiter["fence"][:3])
