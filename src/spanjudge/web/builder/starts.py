"""What does the form hold when it opens?"""

from collections.abc import Container, Sequence
from itertools import count

from pydantic import BaseModel

from spanjudge.catalog import CatalogState, UnknownEntryError
from spanjudge.catalog.evaluators import versions_of
from spanjudge.catalog.models import SPECS, Catalog, CodeSpec, OutputSpec
from spanjudge.catalog.models.evaluator import TemplateSpec
from spanjudge.config import Topology
from spanjudge.evals import TEMPLATES
from spanjudge.evals.code.starters import PYTHON_STARTER, TYPESCRIPT_STARTER
from spanjudge.runtime.errors import NotFoundError
from spanjudge.store.catalog import Definition, EntryKey, Kind
from spanjudge.web.builder.draft import Draft
from spanjudge.web.builder.saving import opened_as

_STARTERS = {"python": PYTHON_STARTER, "typescript": TYPESCRIPT_STARTER}
_BLANK_PROMPT = """\
Is this a good answer to the request?

<request>
{{input}}
</request>

<answer>
{{output}}
</answer>
"""
# The parameter of each built-in that takes the text to be judged.
_JUDGED = ("text", "actual")


class BuilderQuery(BaseModel):
    """The page's query."""

    project: str = ""
    template: str = ""
    start: str = ""
    """judge, python, typescript, or the name of a built-in."""
    evaluator: str = ""
    attachment: str = ""


def open_draft(
    link: BuilderQuery, state: CatalogState, topology: Topology, projects: Sequence[str]
) -> Draft | None:
    """None if the link leaves the choice open. Raises UnknownEntryError or NotFoundError."""
    project = link.project or next(iter(projects), "")
    if link.attachment:
        return _of_attachment(_attachment_key(link, state), state)
    if link.template or link.start == "judge":
        return _new(project, state, *_judge(link.template, state, topology))
    if link.start in _STARTERS:
        name = _free("answer_length", state)
        code = {"name": name, "kind": "code", "language": link.start}
        spec = CodeSpec.model_validate(code | {"source": _STARTERS[link.start]})
        output = {"output": {"direction": "maximize"}}
        return _new(project, state, spec.model_dump(mode="json") | output)
    if link.start and link.start not in state.names("evaluator"):
        raise NotFoundError("start is judge, python, typescript or the name of an evaluator")
    if name := link.evaluator or link.start:
        return _of_evaluator(EntryKey("evaluator", "", name), link, project, state)
    return None


def _judge(
    template: str, state: CatalogState, topology: Topology
) -> tuple[Definition, Definition, str]:
    if template and template not in TEMPLATES:
        raise NotFoundError(f"no template has that name; there are {', '.join(TEMPLATES)}")
    name = _free(template or "quality", state)
    model = _usual_model(state, topology)
    if template:
        prompt, judge = TemplateSpec(name=name, template=template, model="unset").expanded()
        target = TEMPLATES[template].targets[0]
        return judge.model_dump(mode="json"), prompt.definition() | model, target
    output = {"choices": {"good": 1, "bad": 0}, "direction": "maximize"}
    messages = [{"role": "user", "content": _BLANK_PROMPT}]
    blank = {"name": name, "template_format": "mustache", "messages": messages} | model
    return {"name": name, "kind": "llm", "prompt": name, "output": output}, blank, "trace"


def _usual_model(state: CatalogState, topology: Topology) -> Definition:
    """That of the prompt saved last, or else one that the topology suggests."""
    if prompts := list(state.present("prompt")):
        _, newest = max(prompts, key=lambda each: each[0].saved_at)
        return {"provider": newest["provider"], "model": newest["model"]}
    provider = next(iter(topology.providers), "openai")
    priced = topology.providers[provider].prices if topology.providers else ()
    model = next(iter(priced), "gpt-6-luna" if provider == "openai" else "")
    return {"provider": provider, "model": model}


def _new(
    project: str,
    state: CatalogState,
    evaluator: Definition,
    prompt: Definition | None = None,
    target: str = "trace",
) -> Draft:
    attachment = _new_attachment(project, evaluator["name"], state) | {"target": target}
    return _with_rows(Draft(prompt=prompt, evaluator=evaluator, attachment=attachment))


def _new_attachment(project: str, evaluator: str, state: CatalogState) -> Definition:
    name = _unlike(evaluator, state.names("attachment", project))
    entry = {"project": project, "name": name, "evaluator": evaluator}
    return entry | {"target": "trace", "sampling_rate": 1, "enabled": True}


def _attachment_key(link: BuilderQuery, state: CatalogState) -> EntryKey:
    """The project may be left out, or be written as PROJECT/NAME."""
    keys = [entry.key for entry, _ in state.present("attachment")]
    for key in keys:
        if link.attachment in (key.name, key.path) and link.project in ("", key.scope):
            return key
    raise UnknownEntryError(EntryKey("attachment", link.project, link.attachment))


def _of_attachment(key: EntryKey, state: CatalogState) -> Draft:
    attachment = _saved(key, state)
    evaluator = EntryKey("evaluator", "", attachment["evaluator"])
    return _of_saved(evaluator, attachment, state, [key])


def _of_evaluator(key: EntryKey, link: BuilderQuery, project: str, state: CatalogState) -> Draft:
    """On the traffic that it judges, if there is any."""
    definition = state.definition(key)
    if definition is None:
        raise UnknownEntryError(key, state.names("evaluator"))
    is_built_in = state.is_built_in(key)
    uses = [each for each in state.users_of(key) if link.project in ("", each.scope)]
    if uses and link.evaluator and not is_built_in:
        return _of_attachment(uses[0], state)
    attachment = _new_attachment(project, key.name, state)
    if is_built_in:
        judged = [x["name"] for x in definition["parameters"] if x["name"] in _JUDGED]
        attachment["input_mapping"] = {"path_mapping": dict.fromkeys(judged, "output")}
    attach = is_built_in or bool(link.project or link.start)
    return _of_saved(key, attachment, state, []).model_copy(update={"attach": attach})


def _of_saved(
    key: EntryKey, attachment: Definition, state: CatalogState, opened: list[EntryKey]
) -> Draft:
    evaluator = prompt = None
    if (state.definition(key) or {}).get("kind") in ("llm", "code"):
        evaluator, opened = _saved(key, state), [*opened, key]
    if evaluator and (version := versions_of(key.name, state)[1]):
        prompt = _complete("prompt", state.prompt_versions[evaluator["prompt"], version])
        prompt["tags"] = [evaluator["tag"]] if evaluator["tag"] else []
        opened.append(EntryKey("prompt", "", prompt["name"]))
    shown = {"attachment": attachment, "evaluator": evaluator, "prompt": prompt}
    catalog = Catalog.model_validate({f"{each.kind}s": [shown[each.kind]] for each in opened})
    versions = opened_as(list(catalog.entries())[::-1], state)
    return _with_rows(
        Draft(prompt=prompt, evaluator=evaluator, attachment=attachment, opened=versions)
    )


def _saved(key: EntryKey, state: CatalogState) -> Definition:
    return _complete(key.kind, state.definition(key))


def _complete(kind: Kind, definition: Definition | None) -> Definition:
    return SPECS[kind](definition).model_dump(mode="json")


def _with_rows(draft: Draft) -> Draft:
    output = OutputSpec(**(draft.evaluator or draft.attachment).get("output") or {})
    rows = [each._asdict() for each in output.compiled().choices]
    return draft.model_copy(update={"choices": rows or None})


def _free(name: str, state: CatalogState) -> str:
    taken = {*state.names("evaluator"), *state.names("prompt")}
    return _unlike(name, taken)


def _unlike(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}_{number}" for number in count(2))
    return name if name not in taken else next(each for each in numbered if each not in taken)
