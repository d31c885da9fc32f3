"""Lists read the stored summaries of the newest traces and sessions."""

import pytest
from sqlalchemy import select

from spanjudge.features.retention.erasing import erase
from spanjudge.features.retention.subjects import find_subject
from spanjudge.features.search import search, summaries
from spanjudge.features.search.search import Search, SearchCriteria
from spanjudge.features.search.summaries import summarise_newest
from spanjudge.store.schema.features import summaries as table
from tests.features.retention.test_retention import days_pass
from tests.traffic import PROJECT, apology, span, trace_id


async def listed(app):
    searches = (Search(app.context, PROJECT, x, SearchCriteria()) for x in ("trace", "session"))
    return [(await each.page(None, 50)).data for each in searches]


async def stored_outputs(app):
    async with app.database.read() as tx:
        return sorted(row.fields["output"] for row in await tx.rows(select(table.c.fields)))


async def two_turns(app):
    await app.send(span(1, 1, output="one", session="a"), span(2, 2, output="two\0", session="a"))
    await app.wait(11)


async def test_a_list_is_the_same_from_summaries_and_then_extracts_nothing(app, monkeypatch):
    await app.attach(apology("trace"))
    await two_turns(app)
    extracted = await listed(app)
    assert await summarise_newest(app.context, PROJECT)
    monkeypatch.delattr(search, "summary_of")
    assert await listed(app) == extracted


async def test_a_late_span_shows_at_once_and_is_summarised_when_quiet(sqlite_app):
    app = sqlite_app
    await two_turns(app)
    await summarise_newest(app.context, PROJECT)
    await app.send(span(2, 3, 2))
    assert [[each.num_spans for each in own] for own in await listed(app)] == [[2, 1], [3]]
    assert not await summarise_newest(app.context, PROJECT)
    await app.wait(11)
    assert await summarise_newest(app.context, PROJECT)
    assert await stored_outputs(app) == ["one", "two\0", "two\0"]
    assert [[each.num_spans for each in own] for own in await listed(app)] == [[2, 1], [3]]


async def test_only_the_newest_keep_a_summary(sqlite_app, monkeypatch):
    monkeypatch.setattr(summaries, "NEWEST", 2)
    for number in range(1, 5):
        await sqlite_app.send(span(number, 1, output=str(number)))
        await sqlite_app.wait(11)
        await summarise_newest(sqlite_app.context, PROJECT)
    assert await stored_outputs(sqlite_app) == ["3", "4"]


@pytest.mark.parametrize("while_extracting", [False, True])
async def test_erasing_a_turn_leaves_no_summary_of_it(app, while_extracting):
    await two_turns(app)
    subject, write = await find_subject(app.context, "trace", trace_id(2)), app.database.write

    async def erase_and_write(work):
        app.database.write = write
        await erase(app.context, subject)
        await write(work)

    if while_extracting:
        app.database.write = erase_and_write
    await summarise_newest(app.context, PROJECT)
    if not while_extracting:
        await erase(app.context, subject)
    assert await stored_outputs(app) == ["one"]


async def test_summaries_expire_with_their_spans(sqlite_app):
    await two_turns(sqlite_app)
    await summarise_newest(sqlite_app.context, PROJECT)
    await days_pass(sqlite_app, 8)
    assert await stored_outputs(sqlite_app) == []
    assert all(x.expired and not x.output for own in await listed(sqlite_app) for x in own)
