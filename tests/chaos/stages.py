"""What a trial runs on, and what can be done to it. This is the part that both modes share."""

import asyncio
import resource
import signal
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing
from functools import partial
from typing import NamedTuple

from tests.chaos import disks
from tests.chaos.judge import LEASE_SECONDS, Judge
from tests.chaos.members import Member

# With faults this close together, an unlucky run could use up the default five attempts.
_RUNNER = {"lease": LEASE_SECONDS, "max_attempts": 100, "first_retry": 0.25, "max_backlog": 10**7}


class Kind(NamedTuple):
    share: int
    """How often it comes, against the other kinds."""
    acts: dict[str, Callable[..., Awaitable[object]]]
    """By target. A target has one fault at a time. An act returns False if it made no fault."""
    lingers: float = 0
    """How long it may go on having effects, by design."""
    variants: tuple = ()
    """The moments or lengths that it comes in. One of them is given to the act."""


class Stage(AsyncExitStack):
    runners = 1

    def __init__(self, folder, catalog, module, judge=None, runner=_RUNNER):
        super().__init__()
        self._folder, self._catalog, self._module = folder, catalog, module
        self.members = {}
        self.skipped = []
        self.judge = self.enter_context(judge or Judge(delay=0.1))
        self._runner = runner

    async def add_member(self, name, **topology):
        topology |= {"providers": self.judge.settings_for(name), "runner": self._runner}
        topology["data_dir"] = str(self._folder / "data")
        member = Member(name, self._folder, topology, self._catalog, self._module)
        self.members[name] = await self.enter_async_context(member)

    def kinds(self):
        return {
            "SIGKILL": Kind(6, self.on_members(lambda each: each.end(signal.SIGKILL))),
            "SIGTERM": Kind(3, self.on_members(lambda each: each.end(signal.SIGTERM))),
            "SIGSTOP": Kind(6, self.on_members(Member.freeze), variants=(2, LEASE_SECONDS + 1)),
            "provider outage": Kind(4, {"provider": self.judge.go_down}, variants=(1, 2, 4)),
        }

    def on_members(self, act):
        return {name: partial(act, member) for name, member in self.members.items()}

    def more_traffic(self):
        """Requests that go out with each slice of the firehose."""
        return []

    async def faults_of_its_own(self):
        return []

    async def check_storage(self, sent, patience, report):
        pass


class Embedded(Stage):
    """One process on SQLite, fed over OTLP/HTTP."""

    async def start(self):
        await self.add_member("embedded")
        self.viewer = self.members["embedded"]

    def kinds(self):
        kinds = super().kinds()
        kinds["SIGKILL"] = kinds["SIGKILL"]._replace(share=35)
        if not hasattr(resource, "prlimit"):
            self.skipped.append("full disk: this system has no prlimit")
            return kinds
        fill = self.on_members(lambda each: disks.stop_files_growing(each.process.pid, 2))
        return kinds | {"full disk": Kind(7, fill)}

    async def send(self, body):
        await self.viewer.post(body)

    async def rows(self, query):
        def read():
            with closing(sqlite3.connect(self._folder / "data" / "spanjudge.db")) as database:
                return database.execute(query).fetchall()

        return await asyncio.to_thread(read)
