import pytest

from spanjudge.catalog import InvalidCatalogError
from spanjudge.features.backfill.backfill import start_backfill
from spanjudge.features.preview.preview import attachment_to_preview, preview
from spanjudge.store.engine import fragments, traffic
from spanjudge.store.engine.traffic import TraceRow
from tests.judging import add_judge, judged
from tests.traffic import PROJECT, apology, span

SAID = "ada@example.com paid with 4111 1111 1111 1111 for ORDER-77"


async def test_no_provider_gets_what_is_masked_live_in_a_backfill_or_in_a_preview(
    sqlite_app, provider_server
):
    app = sqlite_app
    await app.send(span(1, 1, output=SAID))
    await add_judge(app, provider_server, judged(mask={"patterns": r"ORDER-\d+"}))
    await app.send(span(2, 2, output=SAID))
    await app.settle()
    await start_backfill(app.context, PROJECT, "tone", 0, 2**62)
    await app.finish_backfills()
    shown = await preview(
        app.context,
        app.processors.budgets,
        await attachment_to_preview(app.context, PROJECT, "tone"),
        limit=1,
    )

    sent = "[email 1] paid with [card 1] for [masked 1]"
    assert [sent in each.text for each in provider_server.requests] == [True] * 3
    assert shown.examples[0].parameters == {"output": sent}
    async with app.database.read() as tx:
        ids = [
            bytes.fromhex(run["judge_trace_id"])
            for run in await app.runs("tone")
            if run["judge_trace_id"]
        ]
        traces = await traffic.find(tx, TraceRow, *ids)
        stored = await fragments.of_traces(tx, (each.id for each in traces))
        bodies = await fragments.bodies(tx, (x for own in stored.values() for x in own))
    recorded = [each.decode(errors="replace") for each in bodies.values()]
    assert recorded
    assert all(sent in each and "example.com" not in each for each in recorded)


@pytest.mark.parametrize(
    ("mask", "seen"),
    [
        (True, "[email 1] paid with [card 1] for ORDER-77"),
        (["Cards"], "ada@example.com paid with [card 1] for ORDER-77"),
        (False, SAID),
    ],
)
async def test_a_mask_may_be_a_switch_or_a_list(sqlite_app, mask, seen):
    await sqlite_app.attach(apology("span", mask=mask))
    await sqlite_app.send(span(1, 1, output=SAID))
    await sqlite_app.settle()
    assert sqlite_app.contains.calls == [seen]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (["email"], "did you mean 'emails'"),
        ({"patterns": ["(?<=a)b"]}, r"mask.patterns\[0\]: is not a valid pattern"),
        ({"patterns": [r"\d*"]}, "matches the empty text"),
    ],
)
async def test_a_mask_that_could_not_work_is_refused_on_saving(sqlite_app, mask, message):
    with pytest.raises(InvalidCatalogError, match=message):
        await sqlite_app.context.editor.save("attachment", apology("span", mask=mask))
