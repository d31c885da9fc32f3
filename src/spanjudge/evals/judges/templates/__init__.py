"""The ready-made judges. To add one, put a YAML file beside this one.

Their variables are payload fields, so they attach with no mapping.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

import yaml

from spanjudge.evals.judges.judge import Judge
from spanjudge.evals.judges.prompt import Message, Prompt
from spanjudge.evals.output import Criterion, Output, choices_of


@dataclass(frozen=True, slots=True)
class JudgeTemplate:
    name: str
    description: str
    messages: tuple[Message, ...]
    """The prompt's messages, in mustache."""
    output: Output
    targets: tuple[Literal["span", "trace", "session"], ...]
    """The targets whose payloads have the prompt's variables. The most suitable comes first."""
    skip_if_empty: tuple[str, ...]
    version: int
    criteria: Mapping[str, Criterion] = field(default_factory=dict, hash=False)
    """Only in a combination of templates, whose `output` is empty."""
    replaces: str | None = None
    """The start of the SHA-256 of its earlier prompt, all of whose variables it must keep."""

    @property
    def prompt(self) -> Prompt:
        return Prompt(self.messages)

    def judge(self, llm: Any, **options: Any) -> Judge:
        """Make a judge from this template. `options` go to Judge."""
        options = {"skip_if_empty": self.skip_if_empty, "version": self.version, **options}
        options |= {"criteria": self.criteria} if self.criteria else {"output": self.output}
        judge = Judge(self.name, self.prompt, llm, **options)
        judge.description = self.description
        return judge


def _read(path: Path) -> JudgeTemplate:
    fields = yaml.safe_load(path.read_bytes())
    return JudgeTemplate(
        name=path.stem,
        description=fields["description"],
        messages=(Message("user", fields["prompt"]),),
        output=Output(choices_of(fields["choices"]), direction=fields.get("direction")),
        targets=tuple(fields["targets"]),
        skip_if_empty=tuple(fields.get("skip_if_empty", ())),
        version=fields.get("version", 1),
        replaces=fields.get("replaces"),
    )


TEMPLATES: Mapping[str, JudgeTemplate] = MappingProxyType(
    {path.stem: _read(path) for path in sorted(Path(__file__).parent.glob("*.yaml"))}
)
