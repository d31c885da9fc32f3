"""The limit on calls in flight, against servers that are simulated without a real clock."""

import heapq
import random
from collections import Counter

import pytest

from spanjudge.evals.judges.concurrency import ConcurrencyLimit

TIMEOUT = 60


def simulate(calls, at_once, seconds_of, most=200):
    """The server takes `at_once` calls, queues the rest, and also works on those given up on."""
    limit, ends, free_at = ConcurrencyLimit(most, TIMEOUT), [], [0.0] * at_once
    now, seen, limits = 0.0, Counter(), []
    while seen["answered"] < calls:
        while len(ends) < limit.value:
            done = max(heapq.heappop(free_at), now) + seconds_of(now)
            heapq.heappush(free_at, done)
            heapq.heappush(ends, (min(done, now + TIMEOUT), done, now, limit.round))
            limit.note_in_flight(len(ends))
        now, done, began, round_ = heapq.heappop(ends)
        if done > now:
            limit.note_outage(round_)
        else:
            limit.note_answer(round_, now - began)
        seen["timed out" if done > now else "answered"] += 1
        limits.append(limit.value)
    return now, seen["timed out"], limits


@pytest.mark.parametrize(("at_once", "seconds"), [(4, 5), (1, 5), (1, 8), (8, 20), (32, 2)])
def test_a_server_that_queues_is_kept_busy_and_no_call_times_out(at_once, seconds):
    rng = random.Random(1)
    took, timed_out, limits = simulate(3000, at_once, lambda _: seconds * rng.uniform(0.8, 1.2))

    assert timed_out == 0
    assert took < 1.1 * 3000 * seconds / at_once
    assert max(limits) <= 4 * at_once + 6


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("seconds", [0.5, 3, 12])
def test_a_server_with_room_gets_most_of_the_maximum_though_its_latency_varies(seconds, seed):
    rng = random.Random(seed)
    *_, limits = simulate(6000, 1000, lambda _: seconds * rng.lognormvariate(0, 0.4))

    assert limits[0] == 4
    assert min(limits[-2000:]) > 100


def test_a_server_that_becomes_slower_at_any_load_gets_the_maximum_again():
    *_, limits = simulate(12_000, 1000, lambda now: 1 if now < 20 else 4)

    assert min(limits[2000:]) < 200 == limits[-1]


@pytest.mark.parametrize("seconds", [25, 50])
def test_a_slow_model_gets_more_than_one_call_again_after_an_outage(seconds):
    _, timed_out, limits = simulate(300, 1000, lambda now: 100 if now < 300 else seconds)

    assert timed_out > 4
    assert min(limits) == 1
    assert limits[-1] >= 10


def test_a_slow_model_that_takes_one_call_at_a_time_is_seldom_given_two():
    _, timed_out, _ = simulate(1000, 1, lambda _: 35)

    assert timed_out < 30


def test_a_limit_that_is_never_reached_does_not_grow():
    limit = ConcurrencyLimit(200, TIMEOUT)
    for _ in range(1000):
        limit.note_in_flight(1)
        limit.note_answer(limit.round, 0.5)

    assert limit.value == 4


def test_no_step_of_the_first_growth_adds_a_hundred_calls():
    *_, limits = simulate(1000, 1000, lambda _: 0.5)

    assert sorted(set(limits)) == [4, 32, 128, 200]


@pytest.mark.parametrize("seconds", [0.1, 0.5, 2, 10, 40])
def test_the_upcoming_calls_fill_the_next_limit(seconds):
    limit = ConcurrencyLimit(200, TIMEOUT)
    for _ in range(20):
        round_, upcoming = limit.round, limit.upcoming_calls
        limit.note_in_flight(limit.value)
        while limit.round == round_:
            limit.note_answer(round_, seconds)
        assert limit.value <= upcoming * 1.1 + 1
        assert upcoming <= 400


@pytest.mark.parametrize("seconds", [0.1, 0.5, 1.2])
def test_a_quick_server_that_takes_one_call_at_a_time_is_not_made_to_time_out(seconds):
    _, timed_out, limits = simulate(1000, 1, lambda _: seconds)

    assert timed_out == 0
    assert max(limits) <= 64
