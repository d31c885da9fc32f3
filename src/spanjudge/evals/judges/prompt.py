"""A judge's prompt templates, and the rendering of arguments into them.

>>> prompt = Prompt([("user", "Rate the tone: {{output}}")])
>>> prompt.variables
('output',)
>>> prompt.render({"output": "Thanks & {{goodbye}}"})
[Message(role='user', content='Rate the tone: Thanks & {{goodbye}}')]
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from spanjudge.evals.json_values import as_text
from spanjudge.evals.judges import prompt_syntax
from spanjudge.evals.judges.prompt_syntax import Node, SectionTag, VariableTag, outer_tags

MAX_MESSAGES = 100
MAX_TEMPLATE_CHARACTERS = 100_000
ROLES = ("system", "developer", "user", "assistant")

TemplateFormat = Literal["mustache", "f-string"]
Messages = str | Iterable[tuple[str, str] | Mapping[str, str]]
"""One user message as text, or several messages as pairs or dicts of role and content."""

_PARSERS = {"mustache": prompt_syntax.parse_mustache, "f-string": prompt_syntax.parse_f_string}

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
    """A prompt cannot be parsed or rendered. `index` is the faulty message, or None for all."""

    def __init__(self, cause: str, index: int | None = None) -> None:
        super().__init__(cause if index is None else f"messages[{index}]: {cause}")
        self.cause = cause
        self.index = index


class MissingValueError(TemplateError):
    """The prompt is valid, but the arguments lack a value that it uses."""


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


class RenderedValue(NamedTuple):
    """The text of one variable or loop, split into the turns or items at which it may be cut."""

    name: str
    parts: Sequence[str]


Segment = str | RenderedValue


def text_of(segments: Iterable[Segment]) -> str:
    return "".join(each if isinstance(each, str) else "".join(each.parts) for each in segments)


class Prompt:
    """Message templates. Values go in as plain text, structures as JSON, and are never expanded."""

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
        self.optional = frozenset(t.name for t in tags if isinstance(t, SectionTag) and t.inverted)
        """The names that may be missing, because `{{^name}}` says what to write then."""
        self.preface = ""
        """Text that goes before the first user message as it is, and is no template."""
        self._delimiters = _DelimiterGuard(prompt_syntax.literals_of(nodes))

    def __repr__(self) -> str:
        return f"<prompt of {', '.join(self.variables) or 'no variables'}>"

    def render(self, arguments: Mapping[str, Any]) -> list[Message]:
        """Raises TemplateError."""
        rendered = zip(self.messages, self.fill(arguments), strict=True)
        return [Message(message.role, text_of(segments)) for message, segments in rendered]

    def fill(self, arguments: Mapping[str, Any]) -> list[list[Segment]]:
        """Render each message as segments, ready for truncation. Raises TemplateError."""
        scope = {name: arguments.get(name) for name in self.variables}
        renderer = _Renderer(self.optional)
        rendered = self._render_messages(renderer, scope)
        if rewrite := self._delimiters.rewriter_for(renderer.values):
            rendered = self._render_messages(_Renderer(self.optional, rewrite), scope)
        if self.preface:
            first = next((at for at, x in enumerate(self.messages) if x.role == "user"), 0)
            rendered[first].insert(0, self.preface)
        return rendered

    def _parse(self, index: int) -> tuple[Node, ...]:
        try:
            nodes = _PARSERS[self.template_format](self.messages[index].content)
        except ValueError as error:
            raise TemplateError(str(error), index) from None
        if any(tag.name == "." for tag in outer_tags(nodes)):
            raise TemplateError("{{.}} is a section's item, so it must be inside a section", index)
        return nodes

    def _render_messages(self, renderer: "_Renderer", scope: dict[str, Any]) -> list[list[Segment]]:
        rendered = []
        for index, template in enumerate(self._templates):
            try:
                rendered.append(list(renderer.segments(template, (scope,))))
            except MissingValueError as error:
                raise MissingValueError(str(error), index) from None
            except ValueError as error:
                raise TemplateError(str(error), index) from None
        return rendered


class _Renderer:
    """Renders a prompt once, within limits on steps and characters. Raises ValueError."""

    def __init__(
        self, optional: frozenset[str], rewrite: Callable[[str], str] | None = None
    ) -> None:
        self.values: list[str] = []
        self._optional = optional
        self._rewrite = rewrite
        self._steps = self._characters = 0

    def segments(self, nodes: Iterable[Node], scopes: tuple[Any, ...]) -> Iterator[Segment]:
        """`scopes` holds the arguments, then the item of each open section."""
        self._count("")
        for node in nodes:
            if isinstance(node, str):
                yield self._count(self._rewrite(node) if self._rewrite else node)
            elif isinstance(node, VariableTag):
                yield self._variable(node.name, scopes)
            else:
                yield from self._section(node, scopes)

    def _variable(self, name: str, scopes: tuple[Any, ...]) -> RenderedValue:
        value = _look_up(name, scopes)
        is_outer = len(scopes) == 1
        if value is _ABSENT or (value is None and is_outer):
            if name not in self._optional:
                where = "" if is_outer else " in its section, and is used nowhere outside one"
                raise MissingValueError(f"{name!r} has no value{where}")
            value = None
        if name in self._optional and value in ([], {}):
            value = None  # Its inverted section is rendered instead.
        parts = [self._count(_escape_control_tokens(part)) for part in _split_value(value)]
        self.values += parts
        return RenderedValue(name, parts)

    def _section(self, section: SectionTag, scopes: tuple[Any, ...]) -> Iterator[Segment]:
        self._count("")
        value = _look_up(section.name, scopes)
        is_given = value is not _ABSENT and bool(value)
        if section.inverted and not is_given:
            yield from self.segments(section.nodes, scopes)
        elif section.inverted or not is_given:
            return
        elif isinstance(value, list | tuple):
            items = [text_of(self.segments(section.nodes, (*scopes, item))) for item in value]
            yield RenderedValue(section.name, items)
        else:
            yield from self.segments(section.nodes, (*scopes, value))

    def _count(self, text: str) -> str:
        self._steps += 1
        self._characters += len(text)
        if self._steps > MAX_STEPS:
            raise ValueError(f"rendering the prompt takes more than {MAX_STEPS:,} steps")
        if self._characters > MAX_CHARACTERS:
            raise ValueError(f"the rendered prompt has more than {MAX_CHARACTERS:,} characters")
        return text


def _look_up(name: str, scopes: tuple[Any, ...]) -> Any:
    if name == ".":
        return scopes[-1]
    first, *keys = name.split(".")
    mappings = (scope for scope in reversed(scopes) if isinstance(scope, Mapping))
    value = next((scope[first] for scope in mappings if first in scope), _ABSENT)
    for key in keys:
        if isinstance(value, Mapping):
            value = value.get(key, _ABSENT)
        elif isinstance(value, list | tuple) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return _ABSENT
    return value


def _split_value(value: Any) -> list[str]:
    """Split a value's text or JSON into turns or items. Joined, they give the whole value."""
    if value is None:
        return [""]
    if isinstance(value, list | tuple) and len(value) > 1:
        items = [as_text([item])[1:-1] for item in value]
        return [f"[{items[0]}, ", *(f"{item}, " for item in items[1:-1]), f"{items[-1]}]"]
    return _TURN_START.split(as_text(value))


class _DelimiterGuard:
    """Keeps judged text from closing the tag, fence or `[END ...]` block that it is in.

    The text stays as it is, and the block's delimiters change. If an answer holds `</answer>`, the
    prompt's own tags become `<answer-3f9a1c2e>` and `</answer-3f9a1c2e>`. The suffix is a hash of
    the text, so the text cannot predict it, and the same input still gives the same prompt.
    """

    def __init__(self, literals: Iterable[str]) -> None:
        found = (match for text in literals for match in _DELIMITER.finditer(text))
        closers = {_closing_pattern(each) for each in found if not each["tag"] or each[0][1] == "/"}
        self._closers = [re.compile(closer, re.IGNORECASE) for closer in closers]

    def rewriter_for(self, values: Iterable[str]) -> Callable[[str], str] | None:
        """Return a function that suffixes the delimiters found in these values, or None."""
        if not self._closers:
            return None
        text = "\n".join(values)
        found = {closer.pattern for closer in self._closers if closer.search(text)}
        if not found:
            return None
        suffix = hashlib.sha256(text.encode()).hexdigest()[:8]

        def add_suffix(match: re.Match[str]) -> str:
            return f"{match[0]}-{suffix}" if _closing_pattern(match) in found else match[0]

        return lambda literal: _DELIMITER.sub(add_suffix, literal)


def _escape_control_tokens(value: str) -> str:
    """Break up tokens such as `<|im_end|>`, which an open model reads as the end of a message."""
    return _CONTROL_TOKEN.sub(r"<| \1 |>", value)


def _closing_pattern(delimiter: re.Match[str]) -> str:
    """A pattern for what a model might take as the end of this delimiter's block."""
    if delimiter["tag"]:
        return rf"<\s{{0,9}}/\s{{0,9}}{re.escape(delimiter['tag'].lower())}(?![\w-])"
    return r"\[\s{0,9}END\b" if delimiter["bracket"] else re.escape(delimiter["fence"][:3])
