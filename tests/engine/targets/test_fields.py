import random

import pytest

from tests.traffic import apology, span


def echo(name, target, pick):
    found = {"found": {"spans": "name == 'answer'", "pick": pick, "path": "output"}}
    return apology(target, name, text="found", extraction=found)


@pytest.mark.parametrize("target", ["span", "trace", "session"])
async def test_an_attachments_own_fields_go_by_start_time(sqlite_app, target):
    only_root = {"filter": "parent_id is None"} if target == "span" else {}
    await sqlite_app.attach(
        *(echo(pick, target, pick) | only_root for pick in ("first", "last", "all"))
    )
    answers = [span(1, n, 1, name="answer", output=f"a{n}") for n in (2, 3, 4)]
    random.Random(1).shuffle(answers)

    for each in (*answers, span(1, 1, session="s")):
        await sqlite_app.send(each)
    await sqlite_app.wait(300)

    assert sorted(sqlite_app.contains.calls) == ['["a2", "a3", "a4"]', "a2", "a4"]


async def test_a_missing_output_points_at_the_sdks_attribute_limit(sqlite_app):
    await sqlite_app.attach(apology("span"))

    await sqlite_app.send(span(1, 1, output=None, dropped_attributes_count=9))
    await sqlite_app.settle()

    (reason,) = (await sqlite_app.funnel())["reasons"]
    assert reason.startswith("parameter 'text' has no value at 'output'")
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in reason


async def test_a_project_may_name_its_own_session_key(sqlite_app):
    sqlite_app.configure(projects={"shop": {"session_keys": "app.thread"}})
    await sqlite_app.attach(apology("session"))

    await sqlite_app.send(span(1, 1), span(1, 2, 1, attributes={"app.thread": "t-9"}))
    await sqlite_app.wait(300)

    assert await sqlite_app.scores() == {"t-9": 0}
