from spanjudge.engine.runner.shedding import SHED, shed_load
from spanjudge.features.backfill.backfill import advance_backfills, start_backfill
from spanjudge.selection import rho
from tests.judging import add_judge, judged
from tests.traffic import PROJECT, apology, span, trace_id


async def shed(app):
    while await shed_load(app.context):
        pass


async def test_a_backlog_is_shed_by_rho_and_can_be_backfilled(app, provider_server):
    await add_judge(app, provider_server, judged(), apology("span"), runner={"max_backlog": 10})
    await app.send(*(span(n, n) for n in range(1, 41)))

    await shed(app)
    await app.settle()

    by_rho = sorted(range(1, 41), key=lambda n: rho("", trace_id(n)))
    assert set(await app.scores("tone")) == set(by_rho[:9])
    rates = {each.metadata["sampling_rate"] for each in await app.annotations(name="tone")}
    assert rates == {rho("", trace_id(by_rho[9]))}
    funnel = {"seen": 40, "succeeded": 9, "skipped": 31, "reasons": {SHED: 31}}
    assert await app.funnel("tone") == funnel
    assert await app.funnel() == {"seen": 40, "succeeded": 40}

    await start_backfill(app.context, PROJECT, "tone", 0, 2**62)
    await advance_backfills(app.context)
    await shed(app)
    await app.finish_backfills()
    assert await app.funnel("tone") == {"seen": 40, "succeeded": 40}
