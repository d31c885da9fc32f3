import asyncio
import base64
import hashlib
import random

import pytest

from spanjudge.features.status.status import read_status
from spanjudge.otlp.decode import decode_json
from spanjudge.store.engine import dead_letters, funnels, span_index
from tests.traffic import PROJECT, apology, as_json, request, span, span_id, trace_id

AWKWARD = "nul \0, escape \uffff0 \uffff1, quote ' \" \\ %s :x ?, 返品 🙂 \u2028 \x1b[31m"


def rho(text):
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) / 2**64


async def test_a_span_is_judged_at_once(app):
    await app.attach(apology("span", filter="span_kind == 'LLM'"))
    await app.send(span(1, 1), span(1, 2, 1, kind="LLM", output="Sorry."))
    await app.settle()

    (annotation,) = await app.annotations()
    assert (annotation.target_type, annotation.label, annotation.score) == ("span", "true", 1)
    assert (annotation.trace_id, annotation.span_id) == (trace_id(1), span_id(2))
    assert (annotation.annotator_kind, annotation.service) == ("CODE", PROJECT)
    assert await app.funnel() == {"seen": 2, "filtered_out": 1, "succeeded": 1}


async def test_repeats_change_no_result_and_no_count_however_they_are_batched(app):
    await app.attach(*(apology(target, target) for target in ("span", "trace", "session")))
    root, one, two = span(1, 1, session="s"), span(1, 2, 1), span(1, 3, 1)
    await app.send(one, two, two)
    await app.send(two, root)
    await app.wait(300)
    first = await app.annotations(), await read_status(app.context)

    await app.send(root, one, two)
    await app.send(one)
    await app.wait(300)

    status = await read_status(app.context)
    assert (await app.annotations(), status.attachments) == (first[0], first[1].attachments)
    assert [(each.span_count, each.trace_count) for each in status.projects] == [(3, 1)]
    assert len(app.contains.calls) == 5


async def test_the_same_spans_as_protobuf_and_as_json_are_judged_once(app):
    await app.attach(apology("span"))
    await app.send(span(0xAB, 0xCD))
    await app.processors.intake.receive(lambda: decode_json(as_json(request(span(0xAB, 0xCD)))))
    await app.settle()

    assert await app.scores() == {0xCD: 0}
    assert len(await app.runs()) == 1


async def test_a_batch_that_fails_midway_leaves_nothing(app, monkeypatch):
    async def fail(tx, moves):
        raise RuntimeError("cut off")

    await app.attach(apology("span"))
    with monkeypatch.context() as patch:
        patch.setattr(funnels, "apply", fail)
        with pytest.raises(RuntimeError):
            await app.send(span(1, 1))
    assert await app.runs() == []

    await app.send(span(1, 1))
    await app.settle()
    assert await app.funnel() == {"seen": 1, "succeeded": 1}


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"trace_id": b"short"}, "trace id has 5 bytes"),
        ({"span_id": b""}, "id has 0 bytes"),
        ({"span_id": bytes(8)}, "all zeros"),
        ({"parent_span_id": b"odd"}, "parent id has 3 bytes"),
    ],
)
async def test_one_bad_span_is_a_dead_letter_and_costs_its_batch_nothing(app, fault, reason):
    await app.attach(apology("span"))
    for _ in range(2):
        await app.send(span(1, 1), span(1, 2, **fault), span(1, 3))
    await app.settle()

    assert await app.scores() == {1: 0, 3: 0}
    async with app.database.read() as tx:
        (letter,) = await dead_letters.newest(tx, None, 10)
    assert reason in letter["reason"]


async def test_awkward_characters_are_stored_wherever_text_goes(app):
    app.configure(projects={AWKWARD: {"metadata_keys": ["tier"]}})
    session = AWKWARD * 500  # Far longer than an index entry may be.
    await app.attach(
        apology("session", project=AWKWARD, filter="'nul' in output", cohort=AWKWARD),
        apology("span", "missing", text="metadata['\0']", project=AWKWARD),
    )
    model = {"llm.model_name": AWKWARD}
    more = {"name": AWKWARD, "session": session, "metadata": {"tier": AWKWARD}, "attributes": model}
    await app.send(span(1, 1, kind="LLM", output=AWKWARD, **more), project=AWKWARD)
    await app.wait(300)

    (annotation,) = await app.annotations(AWKWARD)
    assert app.contains.calls == [AWKWARD]
    assert (annotation.project, annotation.session_id) == (AWKWARD, session)
    assert (annotation.model, annotation.dimensions) == (AWKWARD, {"tier": AWKWARD})
    assert (await app.funnel("missing", AWKWARD))["skipped"] == 1


async def test_an_8_mb_image_is_stored_and_an_evaluator_sees_a_marker(app):
    image = (
        "data:image/png;base64," + base64.b64encode(random.Random(0).randbytes(6 * 10**6)).decode()
    )
    await app.attach(apology("span"))
    await app.send(span(1, 1), span(1, 2, 1, output=f"Sorry: {image}"), span(1, 3, 1))
    await app.settle()

    assert await app.scores() == {1: 0, 2: 1, 3: 0}
    (seen,) = (text for text in app.contains.calls if "Sorry" in text)
    assert "image/png" in seen
    assert len(seen) < 100


@pytest.mark.parametrize(
    "times",
    [
        {
            "start_time_unix_nano": 1_900_000_000 * 10**9,
            "end_time_unix_nano": 1_900_000_001 * 10**9,
        },
        {"start_time_unix_nano": 2**64 - 1, "end_time_unix_nano": 2**64 - 1},
        {"start_time_unix_nano": 0, "end_time_unix_nano": 0},
        {"end_time_unix_nano": 0},
        {"end_time_unix_nano": 5},
    ],
)
async def test_a_span_with_odd_times_stalls_nothing_and_has_no_negative_latency(app, times):
    sane = "latency_ms is None or latency_ms >= 0"
    await app.attach(apology("trace", filter=sane), apology("span", "spans", filter=sane))
    await app.send(span(1, 1, **times), span(2, 2))
    await app.wait(10)

    assert await app.scores() == await app.scores("spans") == {1: 0, 2: 0}


async def test_sampling_follows_the_published_formula_so_samples_nest(app):
    await app.attach(
        apology("span", "fifth", sampling_rate=0.2),
        apology("trace", "half", sampling_rate=0.5),
        apology("trace", "other", sampling_rate=0.5, cohort="b"),
        apology("session", "sessions", sampling_rate=0.5),
    )
    numbers = range(1, 101)
    await app.send(*(span(n, n, session=f"s{n}") for n in numbers))
    await app.wait(300)

    assert set(await app.scores("fifth")) == {n for n in numbers if rho(f":{trace_id(n)}") < 0.2}
    assert set(await app.scores("half")) == {n for n in numbers if rho(f":{trace_id(n)}") < 0.5}
    assert set(await app.scores("other")) == {n for n in numbers if rho(f"b:{trace_id(n)}") < 0.5}
    assert set(await app.scores("sessions")) == {f"s{n}" for n in numbers if rho(f":s{n}") < 0.5}
    judged = len(await app.scores("half"))
    assert await app.funnel("half") == {
        "seen": 100,
        "succeeded": judged,
        "sampled_out": 100 - judged,
    }


async def test_a_funnel_of_ten_spans_adds_up(app):
    numbers = sorted(range(1, 200), key=lambda n: rho(f":{trace_id(n)}"))
    inside, outside = numbers[0], numbers[-1]
    await app.attach(apology("span", sampling_rate=0.5, filter="span_kind == 'LLM'"))
    await app.send(
        *(span(outside, n, kind="LLM") for n in (1, 2, 3)),
        *(span(inside, n, kind="TOOL") for n in (4, 5, 6, 7)),
        span(inside, 8, kind="LLM", output=None),
        *(span(inside, n, kind="LLM") for n in (9, 10)),
    )
    await app.settle()

    assert await app.funnel() == {
        "seen": 10,
        "sampled_out": 3,
        "filtered_out": 4,
        "skipped": 1,
        "succeeded": 2,
        "reasons": {"parameter 'text' has no value at 'output'": 1},
    }


async def test_an_attachment_applies_to_what_is_stored_after_it_is_saved(app):
    await app.send(span(1, 1))
    await app.attach(apology("span"), apology("trace", "traces"))
    await app.send(span(2, 2))
    await app.wait(10)

    assert await app.scores() == await app.scores("traces") == {2: 0}


async def test_a_trace_is_assembled_within_its_project_unless_aliases_join_them(app):
    await app.attach(apology("trace", filter="num_spans == 2"))
    await app.send(span(1, 1))
    await app.send(span(1, 2, 1), project="search")
    assert "project_aliases" in (await read_status(app.context)).hints[0]

    app.configure(project_aliases={"search": PROJECT})
    await app.send(span(2, 1))
    await app.send(span(2, 2, 1), project="search")
    await app.wait(10)
    assert await app.scores() == {2: 0}


async def test_a_bare_span_id_leads_to_its_traces(app):
    await app.send(*(span(trace, trace * 100 + n) for trace in range(1, 30) for n in range(20)))
    await app.send(span(40, 705), span(7, 777))

    async def found(number):
        async with app.database.read() as tx:
            traces = await span_index.traces_with_span(tx, number.to_bytes(8))
        return [int.from_bytes(each.trace_id) for each in traces]

    assert [await found(number) for number in (2919, 777, 705, 7)] == [[29], [7], [7, 40], []]


async def test_replicas_that_store_the_same_traces_at_once_count_each_span_once(app):
    await app.attach(*(apology(target, target) for target in ("span", "trace", "session")))
    spans = [span(t, t * 10 + n, session=f"s{t % 7}") for t in range(1, 41) for n in range(4)]

    async def deliver(seed):
        replica, shuffled = app.replica(), random.Random(seed).sample(spans, len(spans))
        for start in range(0, len(shuffled), 20):
            await app.send(*shuffled[start : start + 20], to=replica)

    await asyncio.gather(*map(deliver, range(4)))
    await app.wait(300)

    for target, count in {"span": 160, "trace": 40, "session": 7}.items():
        assert await app.funnel(target) == {"seen": count, "succeeded": count}
