import random

from spanjudge.features.charts.intervals import SHARE, estimate_of
from spanjudge.features.charts.trends import TrendPoint, latest_change
from spanjudge.store.engine.rollups import Moments

PER_STEP = 40


def change_in(rng, rates):
    passes = [sum(rng.random() < rate for _ in range(PER_STEP)) for rate in rates]

    def level(part):
        count, passed = PER_STEP * len(passes[part]), sum(passes[part])
        return estimate_of(Moments(count, count, passed, passed, passed), SHARE, count)

    return latest_change([TrendPoint(each / PER_STEP, PER_STEP) for each in passes], level)


def test_steady_traffic_seldom_shows_a_trend():
    rng = random.Random(1)
    for rate in (0.5, 0.92):
        assert sum(bool(change_in(rng, [rate] * 50)) for _ in range(300)) <= 6


def test_a_fall_is_found_wherever_it_is():
    rng = random.Random(2)
    for place in range(1, 50):
        _, lately = change_in(rng, [0.92] * place + [0.42] * (50 - place))
        assert abs(lately.start - place) <= 1
