"""Simulated comparisons, through the code that measures both sides and gives the verdicts."""

import math
import os
import random
from collections import Counter
from itertools import accumulate
from statistics import NormalDist
from typing import NamedTuple

import pytest

from spanjudge.engine.annotations.clusters import ClusterMember, _sums_by_label
from spanjudge.evals import Output
from spanjudge.features.charts.intervals import Estimate, Scale
from spanjudge.features.charts.series import ChartSubject
from spanjudge.features.compare.comparison import compare_series
from spanjudge.features.compare.differences import (
    Difference,
    MeanEvidence,
    difference_of,
    estimate_means,
    session_effect,
    significant_by_holm,
)
from spanjudge.features.compare.measures import SideData, measure_series, measure_traffic
from spanjudge.features.compare.query import CompareOptions
from spanjudge.features.traffic_metrics.estimates import moments_of
from spanjudge.features.traffic_metrics.sampling import Observation, SampledTrace, TrafficSample
from spanjudge.features.traffic_metrics.usage import TraceUsage
from spanjudge.store.engine.series import Series
from spanjudge.store.features.rollup_totals import AggregatedRow
from spanjudge.store.features.traffic_metrics import TraceOutline, TraceScores

TRIALS = int(os.environ.get("COMPARE_TRIALS", "20"))
MOST_TRACES = 3000 if "COMPARE_TRIALS" in os.environ else 300
"""The most on one side. The manual's figures come from a run at the full size."""
NORMAL = NormalDist()
SERIES = [Series.of_attachment("p", name) for name in ("passes", "grade")]


class Traffic(NamedTuple):
    sizes: tuple[int, int] = (1500, 1500)
    failing: float = 0.08
    turns: int = 1
    spans: int = 1
    rates: tuple[float, ...] = (1,)
    """The sampling rates that follow one another."""
    timeouts: float = 0


KINDS = {
    "even": Traffic(),
    "canary": Traffic(sizes=(2850, 150)),
    "small": Traffic(sizes=(30, 15), failing=0.2),
    "rare failures": Traffic(sizes=(2700, 300), failing=0.004),
    "weights": Traffic(rates=(1, 0.1)),
    "spans": Traffic(sizes=(300, 100), spans=8),
    "sessions": Traffic(turns=10),
    "few sessions": Traffic(sizes=(600, 100), turns=20),
    "rare in sessions": Traffic(sizes=(2700, 300), turns=10, failing=0.01),
    "timeouts": Traffic(sizes=(2700, 300), timeouts=0.05),
}


def simulate(rng, kind, size, shift):
    """Every measure follows a normal deviate, most of which a session's turns and spans share."""
    line = NORMAL.inv_cdf(kind.failing)
    traces, sessions, scores, sums = [], {}, [], {each: [] for each in SERIES}
    for n in range(size):
        if n % kind.turns == 0:
            shared = [rng.gauss() for _ in range(5)]
        own = [0.8 * each + 0.6 * rng.gauss() + shift for each in shared]
        session = sessions[str(n)] = (1 + n // kind.turns).to_bytes(4)
        seconds = 30 if rng.random() < kind.timeouts else math.exp(own[2] / 2)
        times = (0, seconds * 1e9, -own[3] < line, session, True, 0, None)
        usage = TraceUsage(1000 * math.exp(own[4]), math.exp(own[4]) / 100)
        traces.append(SampledTrace(TraceOutline(0, "", n, b"", 1, *times), "", 1, True, usage))
        if rng.random() >= (rate := kind.rates[n * len(kind.rates) // size]):
            continue
        noise = [rng.gauss() * (kind.spans > 1) for _ in range(kind.spans)]
        spread = math.sqrt(1 + (kind.spans > 1) / 4)
        passes = [float((own[0] + x / 2) / spread > line) for x in noise]
        for series, values in zip(SERIES, (passes, [own[1] + x for x in noise]), strict=True):
            members = [ClusterMember(None, "", value, 1 / rate) for value in values]
            [(_, cluster)] = _sums_by_label(members, len(values) / rate)
            sums[series].append(AggregatedRow(0, "", "", 1, cluster))
            counts = (len(values), len(values), sum(values))
            scores.append(TraceScores(series.name, "", str(n), "", *counts))
    return SideData(TrafficSample(None, traces, traces), sums, sessions, scores, 1)


def true_values(kind, shift):
    line, spread = NORMAL.inv_cdf(kind.failing), math.sqrt(1 + (kind.spans > 1) / 4)

    def latency(share):
        return 1000 * math.exp((NORMAL.inv_cdf(share / (1 - kind.timeouts)) + shift) / 2)

    return {
        "passes": 1 - NORMAL.cdf(line - shift / spread),
        "grade": shift,
        "error_rate": NORMAL.cdf(line + shift),
        "latency_p50_ms": latency(0.5),
        "tokens_per_trace": 1000 * math.exp(shift + 0.5),
    } | ({} if kind.timeouts else {"latency_p95_ms": latency(0.95)})


def simulated_comparisons(name, shift):
    rng, kind = random.Random(f"{name} {shift}"), KINDS[name]
    for _ in range(TRIALS):
        sizes = [min(each, MOST_TRACES) for each in kind.sizes]
        a, b = simulate(rng, kind, sizes[0], 0), simulate(rng, kind, sizes[1], shift)
        subjects = [ChartSubject(each, None, Output(direction="maximize")) for each in SERIES]
        measured = [x for subject in subjects for x in measure_series(subject, a, b)]
        yield compare_series([*measured, *measure_traffic(a.traffic, b.traffic)], CompareOptions())


def most_by_chance(share, trials=TRIALS):
    """The count that a true `share` passes once in a thousand runs, since there are many checks."""
    logs = (
        math.log(math.comb(trials, n)) + n * math.log(share) + (trials - n) * math.log(1 - share)
        for n in range(trials)
    )
    chances = map(math.exp, logs)
    return next(n for n, total in enumerate(accumulate(chances)) if total >= 0.999)


@pytest.mark.parametrize("name", KINDS)
def test_the_interval_of_a_difference_covers_the_truth(name):
    before, after = (true_values(KINDS[name], shift) for shift in (0, -0.4))
    covered = Counter()
    for data in simulated_comparisons(name, -0.4):
        for each in filter(lambda x: x.name in before, data):
            truth, found = after[each.name] - before[each.name], each.difference
            covered[each.name] += (found.low or -math.inf) <= truth <= (found.high or math.inf)
    print(name, {key: count / TRIALS for key, count in covered.items()})
    assert covered.keys() == before.keys()
    misses = [TRIALS - count for count in covered.values()]
    assert max(misses) <= most_by_chance(0.07)
    assert sum(misses) <= most_by_chance(0.07, TRIALS * len(misses))


@pytest.mark.parametrize("name", KINDS)
def test_with_no_true_difference_a_verdict_is_rare(name):
    with_verdict = [
        any(each.verdict != "unclear" for each in data) for data in simulated_comparisons(name, 0)
    ]
    print(name, sum(with_verdict) / TRIALS)
    assert sum(with_verdict) <= most_by_chance(0.05)


def test_a_real_fall_in_a_canary_is_found():
    found = [data[0].verdict == "worse" for data in simulated_comparisons("canary", -1)]
    print("found", sum(found) / TRIALS)
    assert sum(found) / TRIALS >= 0.9


def test_a_difference_joins_the_ends_that_face_each_other():
    found = difference_of(Estimate(10, 7, 22, 50), Estimate(30, 25, 34, 50))
    assert found == Difference(20, 7, 25)
    assert difference_of(Estimate(10, 7, None, 5), Estimate(30, 25, 34, 50)).low is None


def test_a_difference_that_is_significant_alone_is_not_among_many():
    slight, nothing, huge = Difference(1, 0.1, 1.9), Difference(0, -1, 1), Difference(9, 8, 10)
    assert significant_by_holm([slight, None]) == [True, False]
    assert significant_by_holm([slight, *[nothing] * 5]) == [False] * 6
    assert significant_by_holm([slight, *[huge] * 5]) == [True] * 6


@pytest.mark.parametrize(("size", "is_clear"), [(1, False), (4, False), (50, True)])
def test_two_constant_sides_differ_only_if_there_is_enough_of_each(size, is_clear):
    a, b = (MeanEvidence(moments_of([Observation(x, 1)] * size), size) for x in (3, 5))
    assert significant_by_holm([difference_of(*estimate_means(a, b, Scale()))]) == [is_clear]


def test_a_share_of_the_traces_shows_how_alike_the_turns_of_all_sessions_fare():
    rng = random.Random(1)
    outcomes = [rng.random() < 0.3 for _ in range(5000)]
    traces = [Observation(x, 1, (n + 1).to_bytes(4)) for n, x in enumerate(outcomes)] * 10
    assert session_effect(traces) == pytest.approx(10, rel=0.01)
    assert session_effect(rng.sample(traces, 5000), 0.1) == pytest.approx(10, rel=0.1)
    assert session_effect([each._replace(session=b"shared") for each in traces]) == 1
