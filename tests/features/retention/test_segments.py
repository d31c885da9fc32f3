"""Segments hold exactly the spans that are kept, whatever is done to them and in any order."""

import asyncio
import random
from collections import Counter
from contextlib import suppress

import pytest
from sqlalchemy import insert, select, text

from spanjudge.engine.intake import packing
from spanjudge.engine.targets.loading import map_targets
from spanjudge.evals import JUDGE_MARKER
from spanjudge.features.lookup import UnknownIdError
from spanjudge.features.retention import erasing, merging, rewriting
from spanjudge.features.retention.merging import merge_segments
from spanjudge.features.retention.subjects import find_subject
from spanjudge.features.search.extract import stored_payloads
from spanjudge.features.slices import ALL_TRAFFIC
from spanjudge.features.traffic_metrics.sampling import read_sample
from spanjudge.otlp import fragments as fragment_format
from spanjudge.otlp.decode import decode_protobuf
from spanjudge.otlp.fragments import unpack_fragment
from spanjudge.store import schema
from spanjudge.store.engine import fragments, segments, span_index, traffic
from spanjudge.store.engine.traffic import SessionRow, TraceRow
from spanjudge.store.features.traffic_metrics import TraceScope
from tests.clients import client_for
from tests.releases import release, turn
from tests.stored import SECRET, everything_stored, store_as_before_segments, traces_by_segment
from tests.traffic import PROJECT, apology, request, span, trace_id

DAY = 86_400


async def erase(app, kind, name):
    await erasing.erase(app.context, await find_subject(app.context, kind, name))


async def contents(app):
    """The numbers of the traces in each segment."""
    return [sorted(int(x, 16) for x in each) for each in await traces_by_segment(app.database)]


async def located(app):
    async with app.database.read() as tx:
        stored = await fragments.of_traces(tx, await traffic.id_range(tx, TraceRow))
    return [each for own in stored.values() for each in own]


async def spans_in(app, wanted):
    """Returns the serialized spans of each trace, in the order in which they were stored."""
    async with app.database.read() as tx:
        bodies = await fragments.bodies(tx, wanted)
    found = {}
    for each in wanted:
        for proto in (x.proto for x in unpack_fragment(bodies.get(each.id, b""))):
            found.setdefault(int.from_bytes(proto.trace_id), []).append(proto.SerializeToString())
    return found


async def merge_all(app):
    while await merge_segments(app.database, at_once=True):
        pass


@pytest.fixture
def opened(monkeypatch):
    """Counts how often each segment's body is read."""
    counts, bodies = Counter(), segments.bodies

    async def counted(tx, ids):
        counts.update(ids := list(ids))
        return await bodies(tx, ids)

    monkeypatch.setattr(segments, "bodies", counted)
    return counts


class RandomTraffic:
    """Acts at random, and knows what must be stored afterwards."""

    def __init__(self, app, seed):
        self.app, self.chance = app, random.Random(seed)
        self.sent, self.kept, self.last_arrival, self.erased = {}, {}, {}, set()

    async def send(self):
        chance, by_project = self.chance, {}
        for _ in range(chance.randint(1, 8)):
            trace, number = chance.randint(1, 30), chance.randint(1, 12)
            output = f"<{trace}.{number}> " + "x" * chance.choice([0, 200, 3000])
            new = span(trace, number, output=output, session=f"s{trace % 6}")
            if (trace, number) not in self.sent and trace not in self.erased:
                self.kept.setdefault(trace, {})[number] = new.SerializeToString()
                self.last_arrival[trace] = self.app.now
            by_project.setdefault(f"p{trace % 2}", []).append(
                self.sent.setdefault((trace, number), new)
            )
        intake = self.app.processors.intake
        bodies = (request(*spans, project=name) for name, spans in by_project.items())
        await intake.store([intake.split(decode_protobuf(each)) for each in bodies])

    async def expire(self):
        self.app.now += 2 * DAY
        await self.app.processors.sweeper.step()
        young = (x for x in self.kept if self.last_arrival[x] > self.app.now - 7 * DAY)
        self.kept = {trace: self.kept[trace] for trace in young}

    async def erase(self):
        if self.kept:
            self.erased.add(trace := self.chance.choice(sorted(self.kept)))
            del self.kept[trace]
            await erase(self.app, "trace", trace_id(trace))

    async def merge(self):
        await merge_segments(self.app.database, at_once=True)

    def expected(self):
        return {trace: list(spans.values()) for trace, spans in self.kept.items()}


@pytest.mark.parametrize("seed", range(2))
async def test_storing_merging_expiring_and_erasing_in_any_order(app, seed, monkeypatch):
    monkeypatch.setattr(fragment_format, "SEGMENT_BYTES", 5000)
    monkeypatch.setattr(packing, "FULL_BYTES", 450)
    monkeypatch.setattr(rewriting, "MOST_FRAGMENTS", 8)
    app.configure(retention={"runs": "forever"})
    model = RandomTraffic(app, seed)
    for _ in range(3):
        await model.send()
    for trace in list(model.kept)[::2]:
        await store_as_before_segments(app, trace)
    acts = [model.send] * 5 + [model.expire, model.erase, model.merge]
    for _ in range(50):
        before, earlier = model.expected(), await located(app)
        beside = [model.merge() for _ in range(model.chance.choice([0, 0, 0, 1, 2]))]
        await asyncio.gather(*beside, model.chance.choice(acts)())

        assert await spans_in(app, await located(app)) == model.expected()
        # A reader that found them before the step still gets all that is kept.
        assert await spans_in(app, earlier) == {x: before[x] for x in before if x in model.kept}
        stored = await everything_stored(app.database)
        copies = {(x, y): stored.count(f"<{x}.{y}>") for x, y in model.sent}
        assert copies == {(x, y): int(y in model.kept.get(x, ())) for x, y in model.sent}


async def test_a_batch_is_one_segment_for_each_project_unless_it_is_large(sqlite_app):
    app, intake = sqlite_app, sqlite_app.processors.intake
    bodies = [request(span(1, 1)), request(span(2, 2), project="other"), request(span(3, 3))]
    await intake.store([intake.split(decode_protobuf(each)) for each in bodies])
    sizes = {4: 3_000_000, 5: 900_000, 6: 900_000, 7: 900_000}
    await app.send(*(span(n, n, output="x" * size) for n, size in sizes.items()))
    assert await contents(app) == [[1, 3], [2], [4], [5, 6], [7]]


async def test_spans_that_are_refused_or_dropped_are_in_no_segment(sqlite_app):
    app = sqlite_app
    app.configure(limits={"trace_spans": 1}, projects={"unwatched": {"keep": "sampled"}})
    await app.send(span(1, 1), span(2, 2), span(2, 3))
    await app.send(span(3, 4), project="unwatched")
    async with app.database.read() as tx:
        (body,) = (await segments.bodies(tx, range(10))).values()
    stored = unpack_fragment(fragment_format.decompress_segment(body))
    assert [each.proto for each in stored] == [span(1, 1), span(2, 2)]


async def test_each_span_keeps_its_own_bytes_beside_a_rejected_one_and_other_projects(sqlite_app):
    first, second, third = span(1, 1), span(2, 2), span(1, 3)
    rejected = span(3, 4, trace_id=b"short")
    body = request(rejected, first) + request(second, project="other") + request(third)
    await sqlite_app.processors.intake.receive(lambda: decode_protobuf(body))
    assert await spans_in(sqlite_app, await located(sqlite_app)) == {
        1: [first.SerializeToString(), third.SerializeToString()],
        2: [second.SerializeToString()],
    }


async def test_a_judges_marker_is_found_in_a_turn_whose_spans_are_not_held(sqlite_app):
    app = sqlite_app
    app.configure(limits={"payload_spans": 2})
    ours, theirs = (f"{JUDGE_MARKER} Reference {mark}." for mark in ("0a1b", "2c3d"))
    await app.send(*(span(n, n, session="s", output=ours * (n == 3)) for n in range(1, 6)))
    async with app.database.read() as tx:
        targets = await traffic.targets_of(tx, await traffic.load(tx, SessionRow, [1]))
        (loaded,) = await map_targets(tx, targets, app.topology, lambda each: each)
    assert [loaded.reader.holds_marker(loaded, each) for each in (ours, theirs)] == [True, False]


async def test_runs_lists_and_exports_open_each_segment_once(sqlite_app, opened):
    app = sqlite_app
    await app.attach(apology("trace"))
    for first in (1, 11):
        await app.send(*(span(n, n) for n in range(first, first + 10)))
    await app.wait(10, judge=False)
    opened.clear()
    await app.settle()
    assert (len(await app.scores()), opened) == (20, {1: 1, 2: 1})
    opened.clear()
    assert len([each async for each in stored_payloads(app.context, "trace")]) == 20
    assert opened == {1: 1, 2: 1}
    opened.clear()
    async with client_for(app) as client:
        page = await client.get(f"/v1/projects/{PROJECT}/traces?filter=output != ''")
    assert len(page.json()["data"]) == 20
    assert opened == {1: 1, 2: 1}


async def test_a_sample_of_traffic_opens_each_segment_once(sqlite_app, opened):
    app = sqlite_app
    for version in "123":
        await release(app, version, [turn(app) for _ in range(100)])
    opened.clear()
    sample = await read_sample(app.context, TraceScope(PROJECT, 0, app.now + 1, ALL_TRAFFIC))
    assert (len(sample.extracted), opened) == (300, {1: 1, 2: 1, 3: 1})


async def test_quiet_traffic_is_merged_once_by_session_and_a_full_segment_is_left(app, monkeypatch):
    monkeypatch.setattr(fragment_format, "SEGMENT_BYTES", 700)
    await app.send(span(9, 9, output=random.Random(1).randbytes(100_000).hex()))
    for trace in range(1, 5):
        await app.send(span(trace, trace, session=f"s{trace % 2}"))
    assert not await merge_segments(app.database)
    app.now += merging.LONGEST_WAIT_SECONDS
    assert await merge_segments(app.database)
    full, *merged = await contents(app)
    assert (full, sorted(merged)) == ([9], [[1, 3], [2, 4]])
    assert not await merge_segments(app.database, at_once=True)


async def test_busy_traffic_is_merged_as_soon_as_it_fills_a_merge(sqlite_app, monkeypatch):
    monkeypatch.setattr(rewriting, "MOST_BYTES", 25_000)
    for trace in (1, 2, 3):
        await sqlite_app.send(span(trace, trace, output="x" * 10_000))
    sqlite_app.now += merging.YOUNGEST_SECONDS
    assert [await merge_segments(sqlite_app.database) for _ in range(2)] == [True, False]
    assert await contents(sqlite_app) == [[3], [1, 2]]


def between_reading_and_writing(monkeypatch, act):
    """Runs `act` once, when a rewrite has read its spans."""
    bodies = fragments.bodies

    async def then_act(tx, wanted):
        monkeypatch.setattr(fragments, "bodies", bodies)
        found = await bodies(tx, wanted)
        await act()
        return found

    monkeypatch.setattr(fragments, "bodies", then_act)


async def test_a_merge_under_way_does_not_bring_back_what_is_erased(app, monkeypatch):
    await app.send(span(1, 1, output=SECRET), span(2, 2))
    await app.send(span(3, 3))
    between_reading_and_writing(monkeypatch, lambda: erase(app, "trace", trace_id(1)))
    assert not await merge_segments(app.database, at_once=True)
    assert SECRET not in await everything_stored(app.database)
    assert await contents(app) == [[3], [2]]


async def test_a_span_that_comes_during_a_merge_is_kept(app, monkeypatch):
    spans = [span(1, number) for number in (1, 2, 3)]
    for each in spans[:2]:
        await app.send(each)
    between_reading_and_writing(monkeypatch, lambda: app.send(spans[2]))
    assert await merge_segments(app.database, at_once=True)
    assert await spans_in(app, await located(app)) == {1: [x.SerializeToString() for x in spans]}


async def test_the_merge_of_a_process_that_died_is_taken_over(sqlite_app, monkeypatch):
    app = sqlite_app
    for trace in (1, 2):
        await app.send(span(trace, trace))
    between_reading_and_writing(monkeypatch, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await merge_all(app)
    assert not await merge_segments(app.database, at_once=True)
    app.now += merging.LONGEST_WAIT_SECONDS
    await merge_all(app)
    assert await contents(app) == [[1, 2]]


@pytest.mark.parametrize("finished_by", ["the server", "erasing again"])
async def test_an_erasure_that_dies_before_its_rewrite_is_finished(
    sqlite_app, monkeypatch, finished_by
):
    app = sqlite_app
    await app.send(span(1, 1, output=SECRET), span(2, 2))
    with monkeypatch.context() as patch, suppress(ZeroDivisionError):
        patch.setattr(rewriting, "rewrite", lambda *_: 1 / 0)
        await erase(app, "trace", trace_id(1))
    assert SECRET in await everything_stored(app.database)
    if finished_by == "the server":
        await app.processors.sweeper.step()
    else:
        with pytest.raises(UnknownIdError):
            await erase(app, "trace", trace_id(1))
    assert await contents(app) == [[2]]


async def test_retention_reads_only_a_segment_in_which_a_trace_lives_on(app, opened):
    await app.send(span(1, 1), span(2, 2))
    await app.send(span(3, 3), span(4, 4))
    app.now += 6 * DAY
    await app.send(span(4, 5))
    app.now += 2 * DAY
    await app.processors.sweeper.step()
    assert opened == {2: 1}
    assert await contents(app) == [[4], [4]]


async def test_a_bare_span_id_is_found_in_blocks_of_every_size_and_age(app):
    sizes = {1: 1, 2: 100, 3: 400, 4: 1600}
    for trace, size in sizes.items():
        await app.send(*(span(trace, trace * 10_000 + n) for n in range(size)))
    next_row = "SELECT setval('traces_id_seq', {})"
    if app.url.startswith("sqlite"):
        next_row = "UPDATE sqlite_sequence SET seq = {} WHERE name = 'traces'"
    await app.database.write(lambda tx: tx.execute(text(next_row.format(2**32))))
    await app.send(span(5, 50_000), span(1, 10_001))

    async def found(number):
        async with app.database.read() as tx:
            traces = await span_index.traces_with_span(tx, number.to_bytes(8))
        return [int.from_bytes(each.trace_id) for each in traces]

    numbers = (10_000, 10_001, 20_099, 30_123, 41_599, 50_000, 60_000)
    assert [await found(each) for each in numbers] == [[1], [1], [2], [3], [4], [5], []]

    async def as_before_segments(tx):
        blocks, traces = schema.engine.span_blocks, schema.engine.traces.c
        row = await tx.value(select(traces.id).where(traces.trace_id == (3).to_bytes(16)))
        await tx.execute(blocks.delete())
        entry = (30_123).to_bytes(8) + row.to_bytes(8)
        await tx.execute(insert(blocks).values((30_123 % 16, row, 1, entry)))

    await app.database.write(as_before_segments)
    assert await found(30_123) == [3]


async def damage(app, segment_id, how):
    table = schema.engine.segments

    async def write(tx):
        own = table.c.id == segment_id
        body = await tx.value(select(table.c.body).where(own))
        await tx.execute(table.update().where(own).values(body=how(body)))

    await app.database.write(write)


@pytest.mark.parametrize("how", [lambda body: body[:-9], lambda body: b"no frame" + body])
async def test_a_damaged_segment_holds_up_no_other_target(sqlite_app, how, caplog):
    app = sqlite_app
    await app.attach(apology("trace", filter="error_count == 0"))
    for number in (1, 2):
        await app.send(span(number, number, output="Sorry."))
    await damage(app, 1, how)
    await app.wait(400)

    assert await app.scores() == {2: 1}
    assert "pending" not in await app.funnel()
    assert "segment 1 is damaged" in caplog.text


@pytest.mark.parametrize("act", ["erase", "merge"])
async def test_a_rewrite_gives_up_only_the_traces_of_a_damaged_segment(app, act):
    await app.send(span(1, 1, output=SECRET), span(2, 2))
    await app.send(span(2, 5), span(3, 3))
    await app.send(span(1, 6, output=SECRET), span(4, 4))
    await damage(app, 1, lambda body: body[:-9])
    if act == "erase":
        await erase(app, "trace", trace_id(1))
    else:
        await merge_segments(app.database, at_once=True)
        await app.processors.sweeper.step()

    assert await contents(app) == [[3, 4]]
    assert SECRET not in await everything_stored(app.database)
    async with app.database.read() as tx:
        (lost,) = await traffic.find(tx, TraceRow, (2).to_bytes(16))
    assert lost.expired_at


@pytest.mark.parametrize("target", ["span", "trace", "session"])
async def test_what_keep_sampled_keeps_is_packed_before_the_transaction(
    sqlite_app, target, monkeypatch
):
    app, packed, pack = sqlite_app, [], packing._pack

    async def recorded(spans, threads):
        packed.append(sorted(int.from_bytes(trace) for _, trace in spans))
        return await pack(spans, threads)

    monkeypatch.setattr(packing, "_pack", recorded)
    app.configure(projects={PROJECT: {"keep": "sampled"}})
    await app.attach(apology(target, sampling_rate=0.5))
    async with app.database.read() as tx:
        await app.context.catalog.current(tx)
    await app.send(*(span(n, n, session=f"s{n}") for n in range(1, 21)))

    (kept,) = await contents(app)
    assert 0 < len(kept) < 20
    assert packed == [kept, []]
