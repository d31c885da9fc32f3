"""The real decision rule on seeded traffic, as often as production checks it."""

import math
import random

import pytest

from spanjudge.catalog.models import AlertSpec
from spanjudge.features.alerts.checker import POLL_SECONDS
from spanjudge.features.alerts.conditions import AlertContext, check_scores
from spanjudge.features.alerts.significance import ScoreHistory
from spanjudge.features.charts.intervals import SHARE, Moments, Scale
from spanjudge.store.features.alerts import AlertState

DAY = 1440
ON = {"project": "shop", "name": "watch", "watch": "tone"}
DROPS = AlertSpec(**ON, when="drops")
BELOW = AlertSpec(**ON, when="below", threshold=0.9)


class Traffic:
    """Scores arrive at random, `rate` a minute, and are summed by minute as in the rollups."""

    def __init__(self, seed, rate, spec=DROPS, scale=SHARE):
        self.draw, self.rate, self.spec, self.scale = random.Random(seed), rate / 60, spec, scale
        self.now, self.next_arrival = 0, self.draw.expovariate(self.rate)
        self.next_check = self.draw.uniform(0, 60)
        self.totals, self.at_minute = (0, 0, 0), [(0, 0, 0)]
        self.state = AlertState(1)

    def passing(self, share):
        return lambda: self.draw.random() < share

    def run(self, until, score):
        """With no check."""
        scores, total, squares = self.totals
        while self.now < until:
            self.now = min(until, len(self.at_minute) * 60)
            while self.next_arrival < self.now:
                value = score()
                scores, total, squares = scores + 1, total + value, squares + value * value
                self.next_arrival += self.draw.expovariate(self.rate)
            self.totals = (scores, total, squares)
            if self.now == len(self.at_minute) * 60:
                self.at_minute.append(self.totals)

    def warm_up(self, minutes, score):
        """It ends anywhere in a minute, and anywhere between two checks."""
        self.run(minutes * 60 + self.next_check, score)
        self.next_check = self.now
        self.news_within(self.draw.uniform(2, 4), score)
        self.state = AlertState(1)

    def since(self, start):
        (n, y, yy), (n0, y0, yy0) = self.totals, self.at_minute[max(start // 60, 0)]
        return Moments(n - n0, n - n0, y - y0, y - y0, yy - yy0)

    def step(self, score):
        """Says whether the alert fired or resolved at the next check."""
        self.run(self.next_check, score)
        spec, minute = self.spec, (len(self.at_minute) - 1) * 60
        baseline = 0 if spec.threshold else spec.baseline_seconds
        whole = self.since(int(minute - spec.window_seconds - baseline))
        alert = AlertContext(spec, None, self.state, 0, self.now)
        found = check_scores(alert, ScoreHistory(minute, self.since, whole, self.scale))
        self.next_check += math.ceil(found.next_check_seconds / POLL_SECONDS) * POLL_SECONDS + 0.1
        if is_news := found.is_firing != self.state.is_firing:
            self.state = AlertState(1, 0, 0, 0, found.is_firing, self.now, details=found.details)
        return is_news

    def news_within(self, minutes, score):
        end, news = self.now + minutes * 60, 0
        while self.next_check < end:
            news += self.step(score)
        self.run(end, score)
        return news

    def scores_until_news(self, score):
        before = self.totals[0]
        while not self.step(score):
            pass
        return self.totals[0] - before


def scores_to_catch(spec, rate, trials):
    counts = []
    for seed in range(trials):
        traffic = Traffic(seed, rate, spec)
        traffic.warm_up(2000 / rate, traffic.passing(0.9))
        counts.append(traffic.scores_until_news(traffic.passing(0.7)))
    return sorted(counts)


def days_with_a_false_alarm(traffic, score, days):
    traffic.warm_up(DAY, score)
    alarms = 0
    for _ in range(days):
        alarms += traffic.news_within(DAY, score) > 0
        traffic.state = AlertState(1)
    return alarms


@pytest.mark.parametrize("spec", [DROPS, BELOW], ids=["drops", "below"])
@pytest.mark.parametrize("rate", [2, 20, 100])
def test_a_drop_from_nine_tenths_to_seven_is_caught_within_200_scores(spec, rate):
    counts = scores_to_catch(spec, rate, trials=100)

    assert counts[len(counts) // 2] <= 120
    assert sum(each <= 200 for each in counts) >= 93


def test_an_incident_fires_once_and_resolves_once():
    for seed in range(3):
        traffic = Traffic(seed, 5)
        traffic.warm_up(DAY, traffic.passing(0.9))
        phases = [(240, 0.7), (720, 0.9)]
        news = [traffic.news_within(minutes, traffic.passing(share)) for minutes, share in phases]
        assert news == [1, 1]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_under_one_steady_day_in_a_hundred_has_a_false_alarm():
    """An alert whose threshold is the true mean is the hardest case."""
    alarms = 0
    for seed, (spec, rate) in enumerate([(DROPS, 0.5), (DROPS, 40), (BELOW, 5)]):
        traffic = Traffic(seed, rate, spec)
        alarms += days_with_a_false_alarm(traffic, traffic.passing(0.9), days=40)

    assert alarms < 120 / 100


def test_a_long_tail_alone_raises_no_alarm():
    traffic = Traffic(0, 10, AlertSpec(**ON, when="rises"), Scale())

    assert days_with_a_false_alarm(traffic, lambda: traffic.draw.lognormvariate(5, 1), days=2) == 0
