"""The provider of a trial, and the check that it was paid twice only where a fault forced that."""

import asyncio
import re
import time
from collections import Counter, defaultdict
from typing import NamedTuple

from benchmarks.firehose import APOLOGY
from tests.fake_provider import FakeProvider, error, verdict

LEASE_SECONDS = 5
CALLS_AT_ONCE = 8
_RUNS_HELD = CALLS_AT_ONCE * 2 + 3  # A lane's window.
_RECORDING_SECONDS = 3
_OF_ANY_MEMBER = ("SIGSTOP", "long SIGSTOP", "SIGSTOP in a step", "half-open PostgreSQL")
_OF_THE_DATABASE = ("PostgreSQL restart", "PostgreSQL crash", "full disk")


class Call(NamedTuple):
    runner: str
    at: float


class Judge(FakeProvider):
    def __init__(self, delay):
        super().__init__()
        self.delay, self.respond = delay, self._answer
        self.paid = defaultdict(list)
        self._is_down = False

    def settings_for(self, runner, at_once=CALLS_AT_ONCE):
        return {"openai": {"base_url": self.url, "api_key": runner, "max_concurrency": at_once}}

    async def go_down(self, seconds):
        self._is_down = True
        await asyncio.sleep(seconds)
        self._is_down = False

    def repeats(self):
        """The calls whose answers were not used."""
        return [call for calls in self.paid.values() for call in calls[:-1]]

    def unexcused(self, faults, runners):
        """A fault excuses only calls in flight, and no more than its runners can have held."""
        used, left = Counter(), []
        for call in sorted(self.repeats(), key=lambda each: each.at):
            for fault in faults:
                most = _RUNS_HELD * (1 if fault.kind == "SIGKILL" else runners)
                if used[id(fault)] < most and self.was_in_flight(call, fault):
                    used[id(fault)] += 1
                    break
            else:
                left.append(call)
        return left

    def was_in_flight(self, call, fault):
        """Neither SIGTERM, a broken connection, Kafka nor the provider is an excuse.

        A frozen member may hold locks that the runners wait for. A call is in flight until its
        answer is recorded, which on a busy machine takes some seconds.
        """
        matters = fault.kind in (*_OF_ANY_MEMBER, *_OF_THE_DATABASE)
        matters = matters or (fault.kind, fault.target) == ("SIGKILL", call.runner)
        return (
            matters and fault.began - self.delay - _RECORDING_SECONDS <= call.at <= fault.ended + 1
        )

    def _answer(self, request):
        self.requests.clear()
        if self._is_down:
            return error(503)
        runner = request.headers["authorization"].removeprefix("Bearer ")
        trace = re.search(r"\b[0-9a-f]{32}\b", request.text.partition("trace=")[2])[0]
        self.paid[trace].append(Call(runner, time.time()))
        return verdict("sorry" if APOLOGY in request.text else "plain")
