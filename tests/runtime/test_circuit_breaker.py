from spanjudge.runtime.outcomes import Generated, Postponed, Skipped, Unavailable
from spanjudge.runtime.retries import CircuitBreaker

OUTAGE = Unavailable("down", "503", None)


def after(*outcomes, now, breaker=None):
    breaker = breaker or CircuitBreaker(first_wait=1)
    for outcome in outcomes:
        breaker.note(outcome)
    breaker.start_waiting(now)
    return breaker


def test_five_outages_trip_it_and_each_further_one_doubles_the_wait_until_an_answer():
    assert after(*[OUTAGE] * 4, now=100).lets_through(100)
    breaker = after(*[OUTAGE] * 5, now=100)
    assert (breaker.lets_through(100.9), breaker.lets_through(101)) == (False, True)
    after(OUTAGE, now=101, breaker=breaker)
    assert (breaker.lets_through(102.9), breaker.lets_through(103)) == (False, True)
    after(Generated("Hello"), now=102, breaker=breaker)
    assert (breaker.is_tripped, breaker.lets_through(102)) == (False, True)


def test_a_job_that_made_no_call_starts_no_new_wait():
    breaker = after(Skipped("no value"), now=101, breaker=after(*[OUTAGE] * 5, now=100))
    assert (breaker.is_tripped, breaker.lets_through(101)) == (True, True)


def test_a_postponement_holds_other_jobs_only_if_it_says_so():
    assert after(Postponed("later", 60), now=100).lets_through(100)
    assert not after(Postponed("later", 60, holds_others=True), now=100).lets_through(159)
