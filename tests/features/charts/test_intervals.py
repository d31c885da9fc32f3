import math
import random

import pytest

from spanjudge.engine.annotations.clusters import ClusterMember, MinuteBucket, RollupDeltas
from spanjudge.evals import Output, choices_of
from spanjudge.features.charts.summaries import summarise
from spanjudge.store.engine.rollups import MINUTE, Sums
from spanjudge.store.features.rollup_totals import AggregatedRow

TRIALS = 400
STARS = Output(choices_of({str(stars): stars for stars in range(1, 6)}))


def figure(clusters, output=None):
    """Through the rollups' narrowest rows, which cut a cluster into the most parts."""
    deltas = RollupDeltas()
    for cluster in clusters:
        deltas.add(cluster, 1)
    cells = ((cell, sums) for cell, sums in deltas.rows(0).items() if cell.width == MINUTE)
    rows = [AggregatedRow(cell.start, "", cell.label, 1, Sums(*sums)) for cell, sums in cells]
    return summarise(rows, output or Output())


def member(score, minute=0, rate=1, label=""):
    return ClusterMember(MinuteBucket(minute * MINUTE, ()), label, score, 1 / rate)


def singles(*scores, output=None):
    return figure([[member(score)] for score in scores], output).score


def passes(chance):
    """Most spans of a trace share its fate."""

    def draw(rng, is_late):
        p = chance[is_late]
        fate = rng.random() < p
        return lambda: float(fate if rng.random() < 0.8 else rng.random() < p)

    return draw, sum(chance) / 2, None


def lengths():
    def draw(rng, is_late):
        typical = rng.lognormvariate(4 + is_late, 0.6)
        return lambda: typical * rng.uniform(0.8, 1.2)

    return draw, (math.exp(4.18) + math.exp(5.18)) / 2, Output(min=0, max=100_000)


def stars():
    def draw(rng, is_late):
        given = rng.choices(range(1, 6), [4, 2, 4, 20, 70] if is_late else [20, 10, 10, 20, 40])[0]
        return lambda: given

    return draw, (4.5 + 3.5) / 2, STARS


@pytest.mark.parametrize(
    ("population", "traces", "minutes"),
    [
        (passes((0.7, 0.3)), 100, 1),
        (passes((0.7, 0.3)), 60, 3),
        (passes((0.99, 0.95)), 100, 1),
        (passes((0.9, 0.6)), 16, 1),
        (lengths(), 100, 1),
        (stars(), 40, 1),
    ],
    ids=["even", "long traces", "rare failures", "few", "skewed numbers", "choices"],
)
def test_the_interval_covers_the_true_mean_with_correlated_spans_and_a_falling_rate(
    population, traces, minutes
):
    (draw, truth, output), rng = population, random.Random(5)
    hits, widths, errors = 0, 0, 0
    for _ in range(TRIALS):
        clusters = []
        for trace in range(traces):
            is_late = trace % 2
            if rng.random() < (rate := 0.25 if is_late else 1):
                score, spans = draw(rng, is_late), range(rng.randint(1, 6))
                clusters.append([member(score(), 5 * is_late + n % minutes, rate) for n in spans])
        found = figure(clusters, output).score
        hits += found.low <= truth <= found.high
        widths, errors = widths + found.high - found.low, errors + (found.value - truth) ** 2
    assert hits / TRIALS >= 0.93
    # An interval that is merely wide would cover too.
    assert widths / TRIALS < 1.6 * 2 * 1.96 * math.sqrt(errors / TRIALS)


def test_none_of_n_and_all_of_n_are_not_certain():
    none, every = singles(*[0] * 20), singles(*[1] * 20)
    assert (none.value, none.low, none.high) == (0, 0, pytest.approx(0.19, abs=0.01))
    assert (every.value, every.low, every.high) == (1, pytest.approx(0.81, abs=0.01), 1)
    assert singles(1).low < 0.2


def test_a_hundred_spans_of_one_trace_say_no_more_than_one():
    for minutes in (1, 10):
        found = figure([[member(1, n % minutes) for n in range(100)]]).score
        assert (found.count, found.low) == (100, pytest.approx(singles(1).low))


def test_a_number_with_no_spread_has_an_interval_only_if_it_is_bounded():
    assert singles(7).low is singles(7.1, 7.1, 7.1).low is None
    assert 0 <= singles(7, output=Output(min=0, max=10)).low < 3
    assert singles(6, 8).low < 0


def test_a_score_drawn_at_a_lower_rate_weighs_more():
    found = figure([[member(1, rate=0.1, label="yes")], [member(0, label="no")]])
    assert found.score.value == found.labels["yes"].value == pytest.approx(10 / 11)


def test_a_choice_that_never_came_up_has_a_share_too():
    never = figure([[member(5, label="5")]] * 10, STARS).labels["1"]
    assert (never.count, never.value, never.high > 0.2) == (0, 0, True)
