"""Joins several templates into one judge, whose prompt holds what they share only once."""

import re
from collections.abc import Sequence
from dataclasses import fields
from typing import NamedTuple

from spanjudge.evals.judges.prompt import Message, Prompt
from spanjudge.evals.judges.templates import TEMPLATES, JudgeTemplate
from spanjudge.evals.output import Criterion, Output

_BLOCK = re.compile(r"^<(\w+)>\n(.*?)\n</\1>$", re.MULTILINE | re.DOTALL)
_INTRODUCTION = (
    "Read this record of an assistant's work. The criteria to judge it by come after it."
)
_CONVERSATION_IN_TRANSCRIPT = "the user's and the assistant's messages in the transcript"


class _Question(NamedTuple):
    """A template's prompt, split into its instructions and the values that it shows."""

    instructions: str
    tags: dict[str, str]
    """The tag around each variable."""
    needed: list[str]
    """The variables, or entries of `skip_if_empty`, without which the template judges nothing."""


def combine_templates(names: Sequence[str]) -> JudgeTemplate:
    """Makes a template that has each of these as a criterion. Raises ValueError."""
    if not names or len(set(names)) < len(names):
        raise ValueError("name one or more templates, and each only once")
    if unknown := [name for name in names if name not in TEMPLATES]:
        raise ValueError(f"no template is named '{unknown[0]}'")
    templates = [TEMPLATES[name] for name in names]
    targets = [x for x in templates[0].targets if all(x in each.targets for each in templates)]
    if not targets:
        own = "; ".join(f"{each.name} is for {', '.join(each.targets)}" for each in templates)
        raise ValueError(f"these templates share no target: {own}")
    questions = [_question_of(each) for each in templates]
    tags = {name: tag for each in questions for name, tag in each.tags.items()}
    # A transcript holds the whole conversation, which is then not sent again.
    held = {"conversation": "transcript"} if "transcript" in tags else {}
    shown = sorted(tags.keys() - held.keys(), key=lambda name: (name == "output", name))
    tags = {name: tags[name] for name in shown}  # The answer comes after what led to it.
    needs = [[held.get(name, name) for name in each.needed] for each in questions]
    required = {name for name in tags if all(name in each for each in needs)}

    criteria = {}
    for template, question, needed in zip(templates, questions, needs, strict=True):
        sources = (
            _CONVERSATION_IN_TRANSCRIPT if name in held else f"the {tags[name]}"
            for name in question.tags
        )
        criteria[template.name] = Criterion(
            **{each.name: getattr(template.output, each.name) for each in fields(Output)},
            description=f"{question.instructions} Go only by {' and '.join(sources)}.",
            skip_if_empty=tuple(
                x for x in needed if x not in required or x in template.skip_if_empty
            ),
        )
    blocks = (_block(name, tag, name in required) for name, tag in tags.items())
    return JudgeTemplate(
        name="+".join(names),
        description=" ".join(each.description for each in templates),
        messages=(Message("user", "\n\n".join([_INTRODUCTION, *blocks]) + "\n"),),
        output=Output(),
        targets=tuple(targets),
        skip_if_empty=(),
        version=1 + sum(each.version - 1 for each in templates),
        criteria=criteria,
    )


def _question_of(template: JudgeTemplate) -> _Question:
    [message], optional = template.messages, template.prompt.optional
    tags = {Prompt(body).variables[-1]: tag for tag, body in _BLOCK.findall(message.content)}
    needed = [*dict.fromkeys([*(x for x in tags if x not in optional), *template.skip_if_empty])]
    return _Question(" ".join(_BLOCK.sub("", message.content).split()), tags, needed)


def _block(variable: str, tag: str, is_required: bool) -> str:
    otherwise = "" if is_required else f"{{{{^{variable}}}}}None.{{{{/{variable}}}}}"
    return f"<{tag}>\n{{{{{variable}}}}}{otherwise}\n</{tag}>"
