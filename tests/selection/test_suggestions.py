"""What a refusal suggests can be pasted in, and reads what was meant."""

import random
import re
from collections import Counter

import pytest

from spanjudge.extraction import SessionPayload, TracePayload
from spanjudge.selection import FilterError, compile_filter
from spanjudge.selection.fields import FIELDS, WELL_KNOWN_ATTRIBUTES
from tests.extraction.traces import span

RESOURCE = {"service.version": "x", "deployment.environment.name": "x", "k8s.pod.name": "x"}
CHILD = {"app.tier": "x", "llm.model_name": "x"}
TRACE = TracePayload(
    [span(1, None, "AGENT", resource=RESOURCE), span(2, 1, "LLM", CHILD, resource=RESOURCE)]
)
TARGETS = {"span": TRACE.spans[1], "trace": TRACE, "session": SessionPayload("s", [TRACE])}
# Where a reference can stand: the target, the filter around it, and what it starts from.
PLACES = [
    *((target, "{}", "") for target in TARGETS),
    *(("span", "{}", owner) for owner in ("root.", "trace.", "children[0].")),
    ("trace", "any({} for step in spans)", "step."),
    ("trace", "any({} for step in spans)", ""),
    ("trace", "any({} for call in tool_calls)", "call."),
    ("session", "any({} for t in traces)", "t."),
]
NAMES = [
    *sorted({name for fields in FIELDS.values() for name in fields}),
    *(*WELL_KNOWN_ATTRIBUTES, *RESOURCE, "app.tier", "service", "step", "arguments", "true"),
    *("attributes", "annotations", "evals", "span", "session") * 4,
]
ENDINGS = ["", "", "", ".name", ".label", ".latency_ms", "['a b']", "[0]", "[:2]", ".root.name"]
PATH = r"(?:[\w.]|\[[^\]]*\])+"


def refusal(expression, target):
    try:
        compile_filter(expression, target)
    except FilterError as error:
        return str(error)
    return None


def written_out(message):
    """The paths and loops that a message says to write, each with `{}` for a test."""
    advice = message.partition("; ")[2]
    loops = re.findall(rf"any\(({PATH}) \.\.\. (for \w+ in {PATH})\)", advice)
    paths = re.findall(rf"(?:write|or|attribute as) (?!any\()({PATH})(?= for | or |,|$)", advice)
    return [f"{path} {{}}" for path in paths] + [f"any({x} {{}} {loop})" for x, loop in loops]


@pytest.mark.parametrize(
    ("target", "around", "reference"),
    [
        *((target, "{}", "service.version") for target in TARGETS),
        ("span", "{}", "environment"),
        ("span", "{}", "root.k8s.pod.name"),
        ("span", "{}", "app.tier"),
        ("trace", "any({} for s in spans)", "s.service.version"),
        ("trace", "any({} for s in spans)", "s.app.tier"),
        ("session", "any({} for t in traces)", "t.service.version"),
        ("session", "{}", "span.model"),
    ],
)
def test_the_first_suggestion_reads_the_value(target, around, reference):
    first = written_out(refusal(around.format(f"{reference} == 'x'"), target))[0]
    mended = compile_filter(around.format(first.format("== 'x'")), target)
    assert mended.matches(TARGETS[target], TRACE)


@pytest.mark.parametrize("name", ["annotations", "evals", "span_annotations"])
def test_the_annotations_of_other_spans_are_refused_for_what_they_are(name):
    said = refusal(f"any(s.{name}['x'].label == 'fail' for s in spans)", "trace")
    assert "use a filter on a span to test annotations['name'].label" in said
    assert refusal("annotations['name'].label == 'fail'", "span") is None


def test_every_suggestion_compiles():
    chance, tried = random.Random(1), Counter()
    for _ in range(2500):
        target, around, owner = chance.choice(PLACES)
        name, ending = chance.choice(NAMES), chance.choice(ENDINGS)
        if name in ("annotations", "evals"):
            ending = "['a'].label"
        if chance.random() < 0.5 and (slip := chance.randrange(len(name))) and name[slip].isalpha():
            name = name[:slip] + name[slip] + name[slip:]
        reference = owner + name + ending
        said = refusal(around.format(f"{reference} is None"), target) or ""
        if not re.search("unknown name|has no", said):
            continue
        mended = [[each.format("is None")] for each in written_out(said)]
        tried["written"] += len(mended)
        if meant := re.search(r"did you mean '?([\w.]+)'?\?|leave out '(\w+\.)'", said):
            # It stands for one name of the reference, or for several in a row.
            parts = [x.span() for x in re.finditer(r"\w+\.?" if meant[2] else r"\w+", reference)]
            cuts = [(a, b) for a, _ in parts for _, b in parts if len(owner) <= a < b]
            ends = [len(reference), reference.rfind("[:")]
            cuts += [(len(owner), end) for end in ends if end > 0]
            wrong = re.match(r"unknown name '(\w+)", said)
            mended.append(
                [
                    f"{reference[:a]}{meant[1] or ''}{reference[b:]} is None"
                    for a, b in cuts
                    if not wrong or reference.startswith(wrong[1], a)
                ]
            )
            tried["meant"] += 1
            assert not wrong or meant[1] != wrong[1], said
        for readings in mended:
            outcomes = [refusal(around.format(each), target) for each in readings]
            assert None in outcomes, (target, reference, said)
    assert min(tried["written"], tried["meant"]) > 200
