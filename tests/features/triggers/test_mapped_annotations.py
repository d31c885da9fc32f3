import pytest

from spanjudge.catalog import InvalidCatalogError
from spanjudge.features.feedback.posting import Feedback, post_feedback
from spanjudge.features.preview.preview import attachment_to_preview, preview
from tests.clients import client_for
from tests.judging import add_judge, judged, prompt
from tests.traffic import PROJECT, apology, span, span_id, trace_id

IDS = {"span": span_id(1), "trace": trace_id(1), "session": "chat"}


async def comment(app, text, on="trace", name="thumbs"):
    said = {"name": name, "identifier": "", "annotator_kind": "HUMAN", "explanation": text}
    await post_feedback(app.context, [Feedback(on, IDS[on], said)])
    await app.settle()


@pytest.mark.parametrize("target", IDS)
async def test_an_evaluator_waits_for_an_annotation_and_follows_its_changes(sqlite_app, target):
    app = sqlite_app
    await app.attach(apology(target, text="annotations.thumbs.explanation"))
    await app.send(span(1, 1, session="chat"))
    await app.wait(300)
    missing = "parameter 'text' has no value at 'annotations.thumbs.explanation'"
    assert await app.funnel() == {"seen": 1, "skipped": 1, "reasons": {missing: 1}}

    for text in ("it never said sorry", "it never said sorry", "too slow"):
        await comment(app, text, target)

    assert app.contains.calls == ["it never said sorry", "too slow"]
    assert list((await app.scores()).values()) == [0]
    assert await app.funnel() == {"seen": 1, "succeeded": 1}


async def test_one_evaluator_reads_the_label_of_another(app):
    second = apology("trace", "second", text="annotations['first'].label")
    second["input_mapping"]["literal_mapping"]["words"] = "true"
    await app.attach(second, apology("trace", "first"))
    await app.send(span(1, 1, output="sorry"), span(2, 2))
    await app.wait(10)

    assert await app.scores("second") == await app.scores("first") == {1: 1, 2: 0}
    assert await app.funnel("second") == {"seen": 2, "succeeded": 2}


async def test_all_annotations_leave_out_the_evaluators_own(sqlite_app):
    app = sqlite_app
    await app.attach(apology("trace", text="annotations", trigger={"annotation": "thumbs"}))
    await app.send(span(1, 1))
    await app.wait(10)
    await comment(app, "a note", name="note")
    await comment(app, "bad")
    await comment(app, "a correction", name="sorry")
    await comment(app, "worse")

    assert len(app.contains.calls) == 2
    assert all("a note" in text and "sorry" not in text for text in app.contains.calls)


async def test_a_preview_shows_the_annotations_that_a_path_could_read(sqlite_app):
    app = sqlite_app
    await app.attach(apology("trace"))
    await app.send(span(1, 1))
    await app.wait(10)
    await comment(app, "bad")

    attachment = await attachment_to_preview(app.context, PROJECT, "sorry")
    (example,) = (await preview(app.context, app.processors.budgets, attachment)).examples

    said = {"label": None, "score": None, "explanation": "bad"}
    assert example.payload["annotations"] == {"thumbs": said}


async def test_paths_that_read_each_other_are_refused(sqlite_app):
    one = apology("trace", "one", text="annotations.other.part.explanation")
    other = apology("trace", "other", text="annotations.one")

    with pytest.raises(InvalidCatalogError, match=r"input_mapping.*this makes a cycle"):
        await sqlite_app.attach(one, other)


async def test_a_shadow_is_not_told_the_verdict_that_it_is_compared_with(
    sqlite_app, provider_server
):
    app, mapping = sqlite_app, {"path_mapping": {"output": "annotations"}}
    await add_judge(app, provider_server, judged("trace", input_mapping=mapping))
    await app.apply(prompts=[prompt("Is it kind? {{output}}")])
    async with client_for(app) as client:
        path = f"/v1/projects/{PROJECT}/attachments/tone/shadow/start"
        (await client.post(path, json={"version": 1})).raise_for_status()
    await app.send(span(1, 1))
    await comment(app, "a note", name="note")
    await comment(app, "a correction", name="tone")
    await app.wait(10)

    asked = [each.text for each in provider_server.requests]
    assert len(asked) == 2
    assert all("a note" in text and "a correction" not in text for text in asked)
