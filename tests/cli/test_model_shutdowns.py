"""Models whose shutdown is announced are warned of, and ours is none of them."""

import re
from pathlib import Path
from typing import get_args

import pytest
from openai.types import ChatModel

from spanjudge.evals import Provider
from tests.commands import invoke
from tests.fake_provider import Answer
from tests.judging import judge, judged, prompt
from tests.processes import write_yaml

ROOT = Path(__file__).parents[2]
ENDING = "the model 'gpt-4o-mini' (will be|was) shut down on 2027-01-14"


def test_every_model_that_we_suggest_is_listed_and_priced_and_has_no_shutdown():
    patterns = ("README.md", "docs/**/*.md", "examples/*.yaml", "src/**/*.py", "src/**/*.yaml")
    paths = (path for pattern in patterns for path in ROOT.glob(pattern))
    # That module names an old model for the many tokens that it counts for an image.
    texts = (path.read_text() for path in paths if path.name != "images.py")
    suggested = {name for text in texts for name in re.findall(r"\bgpt-[\w.-]*\w", text)}
    suggested.discard("gpt-oss")  # Pricing names it as a model that anyone can host.
    openai = Provider("openai")
    assert suggested
    for model in suggested:
        assert openai.shutdown_warning(model) is None
        assert model in get_args(ChatModel)
        assert openai.price_of(model)


@pytest.mark.parametrize(
    ("kind", "model", "warning"),
    [
        ("openai", "gpt-4o-mini", ENDING),
        ("openai", "o1-mini", "was shut down on 2025-10-27"),
        ("compatible", "openai/gpt-4o-2024-08-06", "on 2027-01-14"),
        ("google", "gemini-2.0-flash", "is deprecated"),
        ("azure", "gpt-4o-mini", None),
        ("compatible", "our-own", None),
    ],
)
def test_the_installed_lists_say_which_models_end(kind, model, warning):
    said = Provider("p", kind, base_url="http://127.0.0.1/v1").shutdown_warning(model)
    assert re.search(warning, said) if warning else said is None


@pytest.fixture
def apply(tmp_path, provider_server, monkeypatch):
    topology = {"providers": {"local": {"kind": "openai", "base_url": provider_server.url}}}
    monkeypatch.setenv("SPANJUDGE_TOPOLOGY", str(write_yaml(tmp_path, topology)))

    def warned_places(**entries):
        applied = invoke("apply", write_yaml(tmp_path, entries))
        assert applied.returncode == 0, applied.stderr
        return [place for place, _ in re.findall(rf"(\S+): {ENDING}", applied.stderr)]

    return warned_places


def test_apply_warns_once_for_each_version_in_use(apply):
    old, new = prompt(model="gpt-4o-mini", tags=["live"]), prompt(model="gpt-6-luna")
    entries = {"evaluators": [judge(tag="live")], "attachments": [judged()]}
    assert apply(prompts=[old], **entries) == ["prompts[0].model"]
    assert apply(attachments=[judged()]) == ["attachments[0].evaluator"]
    assert apply(prompts=[old, new], **entries) == ["evaluators[0].prompt"]
    assert apply(prompts=[new | {"tags": ["live"]}], **entries) == []


def test_doctor_warns_of_a_date_from_the_package_or_from_the_provider(apply, provider_server):
    models = ("gpt-4o-mini", "newer", "gpt-6-luna")
    apply(
        prompts=[prompt(name=f"p{n}", model=model) for n, model in enumerate(models)],
        evaluators=[judge(name=f"e{n}", prompt=f"p{n}") for n in range(3)],
        attachments=[judged(name=f"a{n}", evaluator=f"e{n}") for n in range(3)],
    )
    dates = (None, "2999-05-01", None)
    listed = [{"id": name, "shutdown_date": day} for name, day in zip(models, dates, strict=True)]
    provider_server.models = Answer({"data": listed})

    checked = invoke("doctor")

    assert checked.returncode == 0, checked.stdout
    old, newer = re.findall("note provider local: (.*)", checked.stdout)
    assert re.fullmatch(ENDING, old)
    assert newer == "the model 'newer' will be shut down on 2999-05-01"
