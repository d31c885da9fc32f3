"""Simulated traffic with a dozen irrelevant attributes, sampled as `why` samples it.

python -m tests.features.insights.simulation TRIALS
"""

import random
import sys
from datetime import UTC, datetime

from spanjudge.features.insights.drivers import ExaminedCase, analyse
from spanjudge.features.insights.properties import LATENCY, Property, PropertySource
from spanjudge.features.insights.sampling import SampledCase, SampleSize
from spanjudge.store.engine.annotations import Annotation

VALUE_COUNTS = (2, 2, 3, 3, 4, 4, 5, 6, 8, 10, 12, 20)
WHEN = datetime(2026, 1, 1, tzinfo=UTC)
GOOD, BAD = 0.08, 0.4


def attributes(rng, first=0, last=None):
    return {f"k{n}": f"v{rng.randrange(x)}" for n, x in list(enumerate(VALUE_COUNTS))[first:last]}


def independent(rng, count=3000, **choices):
    """Each of `choices` is one more attribute, with the values to draw it from."""
    return [
        attributes(rng) | {key: rng.choice(values) for key, values in choices.items()}
        for _ in range(count)
    ]


def clustered(rng, count=3000, users=150):
    """Users and sessions have attributes and luck of their own, and a few users are very busy."""
    people = [
        attributes(rng, 0, 6) | {"user": f"u{n}", "luck": rng.betavariate(0.8, 9.2)}
        for n in range(users)
    ]
    busy = [1 / (n + 1) for n in range(users)]
    rows = []
    while len(rows) < count:
        session = rng.choices(people, busy)[0] | attributes(rng, 6, 10)
        session["session"] = f"s{len(rows)}"
        session["luck"] = rng.betavariate(2 * session["luck"] + 1e-9, 2 * (1 - session["luck"]))
        rows += (session | attributes(rng, 10) for _ in range(rng.randint(1, 9)))
    return rows


def examined(rng, rows, rate, passes=None):
    """`rate` gives a row's chance of failing."""
    size, found = SampleSize(), []
    outcomes = [(number, row, rng.random() < rate(row)) for number, row in enumerate(rows)]
    for is_failure, limit in ((True, size.failures), (False, passes or size.passes)):
        own = [each for each in outcomes if each[2] == is_failure]
        drawn = rng.sample(own, min(limit, len(own)))
        found += (case(*each, len(own) / len(drawn), rng) for each in drawn)
    return found


def case(number, row, is_failure, weight, rng):
    row = {key: value for key, value in row.items() if key != "luck" and value is not None}
    weight *= row.pop("weight", 1)
    session, has_spans = row.pop("session", None), not row.pop("expired", False)
    annotation = Annotation(
        id=f"trace-{number}",
        project="shop",
        name="quality",
        target_type="trace",
        trace_id=f"{rng.getrandbits(128):032x}",
        annotator_kind="HUMAN",
        identifier="",
        traffic_time=WHEN,
        user_id=row.pop("user", None),
        version=row.pop("version", None),
    )
    properties = {Property(PropertySource.ATTRIBUTE, key): {x} for key, x in row.items()}
    properties[LATENCY] = {rng.lognormvariate(7, 1)}
    sampled = SampledCase(annotation, weight)
    return ExaminedCase(sampled, is_failure, properties if has_spans else None, session)


def named(driver):
    return {each.key: each.value for each in driver.conditions}


def planted(cause):
    return lambda row: BAD if cause.items() <= row.items() else GOOD


def weighted(rng, rows):
    """One value of an attribute is sampled far less often, and any rate may have been paced."""
    return [x | {"weight": (20 if x["k2"] == "v0" else 1) * rng.choice((1, 1, 4))} for x in rows]


ONE, PAIR = {"version": "a"}, {"version": "a", "plan": "x"}
SCENARIOS = {
    "one condition": (lambda rng: independent(rng, version="abcdef"), planted(ONE), ONE),
    "a pair": (lambda rng: independent(rng, version="ab", plan="xyz"), planted(PAIR), PAIR),
    "an uneven pair": (
        lambda rng: independent(rng, version="abcde", plan="xxxxxy"),
        planted(PAIR),
        PAIR,
    ),
    "a pair, with weights": (
        lambda rng: weighted(rng, independent(rng, version="ab", plan="xyz")),
        planted(PAIR),
        PAIR,
    ),
    "no cause": (independent, lambda row: GOOD, None),
    "no cause, with weights": (lambda rng: weighted(rng, independent(rng)), lambda _: GOOD, None),
    "no cause, with clusters": (clustered, lambda row: row["luck"], None),
    "no cause, with both": (lambda rng: weighted(rng, clustered(rng)), lambda x: x["luck"], None),
}
"""The traffic, each row's chance of failing, and what should come first."""


def share_right(name, trials):
    traffic, rate, expected = SCENARIOS[name]
    right = 0
    for seed in range(trials):
        rng = random.Random(f"{name} {seed}")
        drivers = analyse(examined(rng, traffic(rng), rate)).drivers
        right += (named(drivers[0]) if drivers else None) == expected
    return right / trials


if __name__ == "__main__":
    for scenario in SCENARIOS:
        print(f"{scenario}: {share_right(scenario, int(sys.argv[1])):.1%} right", flush=True)
