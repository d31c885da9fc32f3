import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanjudge.evals import EvaluationError, Output
from spanjudge.features.charts.summaries import read_rows, read_summaries
from spanjudge.features.feedback.posting import post_feedback
from spanjudge.features.slices import Slice, parse_slice
from spanjudge.store.engine.rollups import DAY, MAX_VALUES, OTHER, WIDTHS
from spanjudge.store.engine.series import NO_VALUE, Series
from spanjudge.store.features.early_feedback import Feedback
from spanjudge.store.features.rollup_totals import RollupRange
from tests.traffic import PROJECT, START_NS, apology, span, trace_id

MIDNIGHT = START_NS // 10**9 // DAY * DAY
SORRY = Series.of_attachment(PROJECT, "sorry")
TRUE_OF_ALL = ("metadata.unset", NO_VALUE)
"""As a further condition it changes no slice, but the rollups can no longer answer."""


async def summaries(app, *where, split=""):
    async with app.database.read() as tx:
        during = (MIDNIGHT - DAY, MIDNIGHT + 3 * DAY)
        return await read_summaries(tx, SORRY, Output(), *during, split, parse_slice(where))


async def counts(app, *where, split=""):
    return {value: x.count for value, x in (await summaries(app, *where, split=split)).items()}


def test_dimensions_must_all_match_and_values_of_one_are_alternatives():
    where = parse_slice(["version:1.5", "user:urn:ann", "version:(none)", "version:1.5"])
    assert str(where) == "user is urn:ann and version is (none) or 1.5"
    assert where.matches({"user": "urn:ann", "version": "1.5"})
    assert where.matches({"user": "urn:ann", "version": None})
    assert not where.matches({"user": "urn:ann", "version": "1.4"})
    assert not where.matches({"version": "1.5"})
    assert Slice().matches({})


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.tuples(st.text('a:." ', min_size=1), st.text(min_size=1)), max_size=4))
def test_a_slice_is_read_back_from_its_parameters(pairs):
    where = Slice((f"metadata.{key}", value) for key, value in pairs)
    assert parse_slice(where.parameters()) == where


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [
        (["1.5.0"], "expected DIMENSION:VALUE"),
        (["release:1"], "'release' is no dimension"),
        (["metadata.:1"], "is no dimension"),
        (["version:"], "version needs a value"),
        (["model:(other)"], "stands for many values"),
        ([f"user:{n}" for n in range(51)], "may have 50"),
    ],
)
def test_a_bad_condition_is_refused_with_its_cause(conditions, cause):
    with pytest.raises(ValueError, match=cause):
        parse_slice(conditions)


async def test_sums_of_annotations_equal_the_rollups(app):
    rng = random.Random(1)

    async def refuse(text):
        if text == "garbled":
            raise EvaluationError("it cannot be read")

    def some_span(trace, number):
        start = START_NS + rng.choice([0, 5, 70, 1000, 30_000, DAY]) * 10**9 + 999_600_000
        more = {"metadata": {"tier": rng.choice(["a", 'b"\\é'])}, "session": f"chat-{trace % 3}"}
        more |= {"attributes": {"llm.model_name": rng.choice(["small", "large"])}}
        more |= {"start_time_unix_nano": start, "end_time_unix_nano": start + 1}
        output = rng.choice(["fine", "fine", "sorry", "garbled"])
        return span(trace, number, kind="LLM", output=output, **more)

    app.configure(projects={PROJECT: {"metadata_keys": ["tier"]}})
    app.contains.before_call = refuse
    for turn, rate in enumerate([0.6, 1]):
        await app.attach(
            apology("trace", text="spans[-1].output", sampling_rate=rate),
            apology("span", "spans", sampling_rate=rate),
            apology("span", "lifted", annotate="session"),
            apology("session", "sessions", idle=10),
        )
        await app.send(*(some_span(turn * 9 + rng.randint(1, 9), n) for n in range(1, 40)))
        await app.send(*(some_span(turn * 9 + n, 99) for n in range(1, 10)))
        await app.wait(11)
    results = [{"score": rng.random()}, {"label": "odd"}, {"label": "good", "score": 1}]
    said = {"name": "thumb", "annotator_kind": "HUMAN"}
    posts = [
        Feedback("trace", trace_id(rng.randint(1, 9)), said | {"identifier": f"by-{n}"} | result)
        for n, result in enumerate(rng.choices(results, k=20))
    ]
    await post_feedback(app.context, posts)

    attached = (Series.of_attachment(PROJECT, x) for x in ("sorry", "spans", "lifted", "sessions"))
    compared = 0
    async with app.database.read() as tx:
        for series in (*attached, Series(PROJECT, "thumb", "HUMAN")):
            for width in WIDTHS:
                ranges = [RollupRange(width, MIDNIGHT - DAY, MIDNIGHT + 3 * DAY)]
                for dimension in ("", "model", "metadata.tier"):
                    both = [
                        await read_rows(tx, series, ranges, dimension, width, Slice(where))
                        for where in ([], [TRUE_OF_ALL])
                    ]
                    rolled_up, summed = ({row[:3]: row.sums for row in rows} for rows in both)
                    assert rolled_up.keys() == summed.keys()
                    for key, sums in summed.items():
                        assert sums._asdict() == pytest.approx(rolled_up[key]._asdict()), series
                    compared += len(summed)
    assert compared > 400


async def test_a_value_that_the_rollups_count_as_other_has_its_own_summary(app):
    app.configure(projects={PROJECT: {"metadata_keys": ["customer"]}})
    await app.attach(apology("span"))
    for first, last in ((1, 31), (29, 31)):
        customers = range(first, last)
        await app.send(
            *(span(first * 100 + n, 1, metadata={"customer": f"c{n}"}) for n in customers)
        )
        await app.settle()
    split = await counts(app, split="metadata.customer")
    assert len(split) == MAX_VALUES + 1
    assert split[OTHER] >= 10
    for number in range(1, 31):
        assert await counts(app, f"metadata.customer:c{number}") == {"": 1 + (number >= 29)}
    two = ("metadata.customer:c1", "metadata.customer:c30")
    assert await counts(app, *two) == {"": 3}
    assert await counts(app, *two, split="metadata.customer") == {"c1": 1, "c30": 2}
    assert await counts(app, "metadata.customer:c31") == {}


async def test_text_that_imitates_the_stored_json_is_in_no_other_slice(app):
    app.configure(projects={PROJECT: {"metadata_keys": ["plan", 'old"plan', "note"]}})
    await app.attach(apology("span"))
    imitations = [{'old"plan': "gold"}, {"note": '","plan":"gold'}, {"plan": "golden"}]
    metadata = [{"plan": "gold"}, {"note": ",", "plan": "gold"}, *imitations]
    await app.send(*(span(n, 1, metadata=each) for n, each in enumerate(metadata, 1)))
    await app.settle()
    assert await counts(app, "metadata.plan:gold", f"service:{PROJECT}") == {"": 2}
    assert await counts(app, f"metadata.plan:{NO_VALUE}") == {"": 2}
