"""The search for drivers, on simulated traffic. Run `simulation.py` for many more trials."""

import random

import pytest

from spanjudge.evals import Output
from spanjudge.features.insights.drivers import analyse
from spanjudge.features.insights.failure_rules import rule_of_scores
from tests.features.insights.simulation import (
    BAD,
    GOOD,
    SCENARIOS,
    clustered,
    examined,
    independent,
    named,
    planted,
    share_right,
)


@pytest.fixture
def rng():
    return random.Random(7)


def found(rng, rows, rate):
    return [named(each) for each in analyse(examined(rng, rows, rate)).drivers]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_planted_cause_comes_first_and_noise_gives_nothing(scenario):
    assert share_right(scenario, trials=5) >= 0.8


def test_a_proxy_is_left_out_and_a_second_cause_is_found(rng):
    rows = independent(rng, version="abcdef", plan="pqrstuvw")
    for row in rows:
        row["host"] = row["version"] if rng.random() < 0.85 else rng.choice("abcdef")

    def rate(row):
        return GOOD + 0.4 * (row["version"] == "a") + 0.25 * (row["plan"] == "p")

    assert found(rng, rows, rate) == [{"version": "a"}, {"plan": "p"}]


def test_a_pair_is_found_when_neither_half_shows_anything(rng):
    rows = independent(rng, left="ab", right="ab")
    drivers = found(rng, rows, lambda row: BAD if row["left"] == row["right"] else GOOD)
    assert sorted(drivers, key=str) == [{"left": x, "right": x} for x in "ab"]


def test_a_part_of_a_driver_that_fails_even_more_comes_after_it(rng):
    def rate(row):
        return (0.9 if row["plan"] == "p" else 0.5) if row["version"] == "a" else GOOD

    drivers = found(rng, independent(rng, version="abc", plan="pqrs"), rate)
    assert drivers == [{"version": "a"}, {"version": "a", "plan": "p"}]


def test_a_cause_within_a_broader_one_is_listed_and_a_mere_part_is_not(rng):
    rows = independent(rng, plan="pq", step="bcd", host="xy")
    for row in rows:
        row |= {} if row["plan"] == "p" else {"step": "z", "host": "z"}

    def rate(row):
        return {"z": GOOD, "b": 0.65}.get(row["step"], 0.5)

    assert found(rng, rows, rate) == [{"plan": "p"}, {"step": "b"}]


def test_an_absent_key_and_a_band_of_numbers_are_conditions(rng):
    rows = independent(rng, cache=["hit", "miss", "stale", None])
    assert found(rng, rows, planted({"cache": None})) == [{"cache": "(none)"}]
    rows = independent(rng, size=range(3600))
    assert found(rng, rows, lambda row: BAD if row["size"] >= 3000 else GOOD) == [
        {"size": ">= 3000"}
    ]


def test_a_band_in_the_middle_is_a_pair_of_bounds(rng):
    rows = independent(rng, size=range(1000))
    cases = examined(rng, rows, lambda row: BAD if 400 <= row["size"] < 600 else GOOD)
    (driver,) = analyse(cases).drivers
    assert [each.value for each in driver.conditions] == [">= 400", "< 600"]


@pytest.mark.parametrize("key", ["account_tier", "chunk_size", "max_tokens"])
def test_one_value_of_a_numeric_setting_is_a_condition(rng, key):
    rows = independent(rng, **{key: [128, 256, 512, 1024]})
    assert found(rng, rows, planted({key: 256})) == [{key: "256"}]


def test_one_bad_user_is_named_instead_of_their_attributes_but_never_for_an_alert(rng):
    cases = examined(rng, clustered(rng), lambda row: 0.6 if row["user"] == "u1" else GOOD)
    (driver,) = analyse(cases).drivers
    assert (named(driver), driver.where) == ({"user": "u1"}, ["user:u1"])
    assert "u1" in driver.sentence
    assert "u1" not in driver.anonymous_sentence


def test_a_cause_on_a_few_of_a_few_users_is_found(rng):
    rows = [
        x | {"plan": "team" if x["user"] in "ab" else "free"}
        for x in independent(rng, user="abcdefghijkl")
    ]
    assert found(rng, rows, planted({"plan": "team"})) == [{"plan": "team"}]


def test_two_sessions_that_fail_throughout_are_no_evidence(rng):
    rows = [{"session": f"s{n // 10}", "room": n // 10 % 8 or "x"} for n in range(400)]
    assert found(rng, rows, lambda row: row["session"] in ("s0", "s8")) == []


def test_a_dimension_does_not_beat_the_cause_because_spans_have_expired(rng):
    rows = independent(rng, plan="pqrstu", expired=[True, True, False])
    for row in rows:
        row["version"] = row["plan"] if rng.random() < 0.75 else rng.choice("pqrstu")
    assert found(rng, rows, planted({"plan": "p"}))[0] == {"plan": "p"}


def test_a_dimension_is_found_even_if_few_spans_were_read(rng):
    rows = independent(rng, version="abcdef", expired=[True] * 60 + [False])
    assert found(rng, rows, planted({"version": "a"})) == [{"version": "a"}]


def test_rare_failures_are_estimated_closely_from_few_passes(rng):
    rows = [{"version": "a" if n % 10 == 0 else "b"} for n in range(100_000)]
    cases = examined(rng, rows, lambda row: 0.02 if row["version"] == "a" else 0.002)
    (driver,) = analyse(cases).drivers
    assert 0.012 < driver.inside.low < 0.02 < driver.inside.high < 0.03
    assert driver.traffic_share == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(
    ("plans_before", "rate_before", "change"),
    [
        ("pqrs", GOOD, "worse"),
        ("p" + "qrs" * 5, BAD, "bigger"),
        ("qrs", BAD, "new"),
        ("pqrs", BAD, "unchanged"),
    ],
)
def test_the_baseline_tells_worse_from_bigger_and_new(rng, plans_before, rate_before, change):
    now = examined(rng, independent(rng, plan="pqrs"), planted({"plan": "p"}))
    rows = independent(rng, plan=plans_before)
    before = examined(rng, rows, lambda row: rate_before if row["plan"] == "p" else GOOD, 600)
    assert [(named(x), x.change) for x in analyse(now, before).drivers] == [({"plan": "p"}, change)]


def test_what_changed_comes_before_what_was_always_worse(rng):
    def cases(added):
        def rate(row):
            return GOOD + 0.5 * (row["plan"] == "p") + added * (row["region"] == "a")

        return examined(rng, independent(rng, plan="pqrs", region="abcd"), rate)

    drivers = analyse(cases(0.25), cases(0)).drivers
    assert [named(each) for each in drivers] == [{"region": "a"}, {"plan": "p"}]


@pytest.mark.parametrize(("rate", "expected"), [(0.2, [{"version": "b"}]), (GOOD, [])])
def test_a_release_that_has_the_whole_range_is_compared_with_the_baseline(rng, rate, expected):
    before = examined(rng, independent(rng, version="a"), lambda _: GOOD)
    now = examined(rng, independent(rng, version="b"), lambda _: rate)
    assert [named(each) for each in analyse(now, before).drivers] == expected


@pytest.mark.parametrize(
    ("output", "scores", "limit"),
    [
        (Output(threshold=0.8), [], "0.8, the threshold"),
        (Output(min=0, max=10), [n / 10 for n in range(100)], "5, the middle"),
        (Output(), [0.6] * 10 + [0.92] * 50, "0.76, midway"),
        (Output(), [0.5 + n / 200 for n in range(100)], "0.6, which marks off"),
        (Output(), [*range(100), 10**9], "20, which marks off"),
        (Output(), [1] * 50 + [*range(2, 52)], "2, which marks off"),
        (Output(), [1, 1], "0.5, the middle"),
    ],
)
def test_scores_are_divided_at_the_threshold_or_else_by_their_scale(output, scores, limit):
    assert f"below {limit}" in rule_of_scores(output, scores, is_low_bad=True).text
