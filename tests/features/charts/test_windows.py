import random
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

from spanjudge.features.charts.timelines import MAX_STEPS, Window
from spanjudge.store.engine.rollups import DAY

ZONES = ["UTC", "Europe/Berlin", "Asia/Kathmandu", "America/Santiago", "Australia/Lord_Howe"]
CLOCKS_CHANGE = [1_774_746_000, 1_792_890_000, 1_775_358_000, 1_788_667_200, 1_775_314_800]


def test_any_window_takes_in_its_range_in_steps_that_follow_the_zones_days():
    rng = random.Random(1)
    for _ in range(2000):
        zone, length = ZoneInfo(rng.choice(ZONES)), 10 ** rng.uniform(0, 8.5)
        since = rng.choice(CLOCKS_CHANGE) + length * rng.uniform(-1.2, 0.2)
        window = Window.around(since, since + length, zone)
        edges, slack = window.edges, min(window.step, DAY) + 3600
        assert since - slack < edges[0] <= since < since + length <= edges[-1]
        assert edges[-1] < since + length + slack
        assert all(0 < b - a <= window.step + 3600 for a, b in pairwise(edges))
        assert len(edges) <= MAX_STEPS + 3
        if window.step >= DAY:
            days = [[datetime.fromtimestamp(x, zone).date() for x in (at - 1, at)] for at in edges]
            assert all(before < after for before, after in days)
