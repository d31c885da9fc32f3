"""Two intakes and two runners on real Kafka, PostgreSQL and S3, each reached through a proxy."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import KafkaError

from devtools.errors import DevtoolsError
from devtools.kafka import Kafka
from devtools.ports import LOOPBACK, free_port
from devtools.postgres import Postgres
from devtools.seaweedfs import SeaweedFS
from spanjudge.config import Topology
from tests.chaos import disks, storage, traps
from tests.chaos.members import environment
from tests.chaos.proxy import Proxy
from tests.chaos.stages import Kind, Stage

_NAME = "chaos"
_ROLES = {"intake": ["intake", "readiness", "web"], "runner": ["runner"]}
_STORE_TIMEOUT = 3
_SHORT, _PAST_TIMEOUT, _PAST_LEASE = 1, _STORE_TIMEOUT + 1, _STORE_TIMEOUT * 3 + 1
_PATIENCE = 300


class _KafkaBehindProxy(Kafka):
    """Clients go where a broker tells them to, so it must name the proxy."""

    def __init__(self):
        super().__init__()
        self.port, self.proxy_port = self._ports["PLAINTEXT"], free_port()

    def _node_properties(self):
        properties = super()._node_properties()
        direct, proxied = f"{LOOPBACK}:{self.port},", f"{LOOPBACK}:{self.proxy_port},"
        return properties | {
            "advertised.listeners": properties["listeners"].replace(direct, proxied)
        }


class Cluster(Stage):
    runners = 2

    async def start(self):
        self._deadlocks = 0
        self._kafka, self._postgres = kafka, postgres = _KafkaBehindProxy(), Postgres()
        self.callback(kafka.close)
        self.callback(postgres.close)
        self._s3, self.private = SeaweedFS(), storage.PrivateTraces()
        self.callback(self._s3.close)
        self._disk = self.enter_context(disks.tmpfs_at(postgres.directory / "tables"))
        self.callback(postgres.stop)
        self._to_kafka = await self.enter_async_context(Proxy(kafka.port, kafka.proxy_port))
        starts = (self._start_kafka, self._start_postgres, self._s3.start)
        await asyncio.gather(*map(asyncio.to_thread, starts))

        store = partial(self._s3.topology, _NAME, move_after=0, timeout=_STORE_TIMEOUT)
        self._direct = {"database_url": postgres.database_url(_NAME), **store()}
        self._to_postgres, self._to_store = {}, {}
        reading = {"brokers": f"{LOOPBACK}:{kafka.proxy_port}", "topic": _NAME, "group": _NAME}
        for name in ("intake-1", "intake-2", "runner-1", "runner-2"):
            proxy = self._to_postgres[name] = await self.enter_async_context(Proxy(postgres.port))
            url = postgres.database_url(_NAME).replace(f":{postgres.port}/", f":{proxy.port}/")
            roles = _ROLES[name.partition("-")[0]]
            to_store = await self.enter_async_context(Proxy(self._s3.port))
            self._to_store[f"{name}'s way to the store"] = to_store
            own = {"database_url": url, "roles": roles, **store(endpoint=to_store.url)}
            await self.add_member(name, **own, kafka=reading | {"session_timeout": 4})
        self.viewer = self.members["intake-1"]
        self._client = {
            "bootstrap_servers": kafka.sasl_plaintext_brokers,  # Not through the proxy.
            "security_protocol": "SASL_PLAINTEXT",
            "sasl_plain_username": kafka.user,
            "sasl_plain_password": kafka.password,
        }
        producer = AIOKafkaProducer(**self._client, acks="all", compression_type="lz4")
        self._producer = await self.enter_async_context(producer)

    def kinds(self):
        def on_proxies(proxies, act):
            async def cut(proxy):
                act(proxy)

            return {name: partial(cut, proxy) for name, proxy in proxies.items()}

        def in_thread(target, act, *arguments):
            return {target: partial(asyncio.to_thread, act, *arguments)}

        def on_ways_to_store(act):
            return {name: partial(act, proxy) for name, proxy in self._to_store.items()}

        def in_a_step(how):
            intakes = (each for name, each in self.members.items() if name.startswith("intake"))
            return {x.name: partial(x.trap, how, frozen_seconds=_PAST_LEASE) for x in intakes}

        lengths = (_SHORT, _PAST_TIMEOUT, _PAST_LEASE)
        to_kafka, restart = {"kafka": self._to_kafka}, self._restart_postgres
        kinds = super().kinds() | {
            "rebalance": Kind(3, {"kafka": self._visit_the_group}),
            "broker restart": Kind(1, in_thread("kafka", self._kafka.restart)),
            "PostgreSQL restart": Kind(2, in_thread("postgres", restart, signal.SIGINT), 2),
            "PostgreSQL crash": Kind(2, in_thread("postgres", restart, signal.SIGQUIT), 2),
            "cut from Kafka": Kind(4, on_proxies(to_kafka, Proxy.reset)),
            "cut from PostgreSQL": Kind(12, on_proxies(self._to_postgres, Proxy.reset)),
            "store killed": Kind(2, {"store": self._kill_store}, variants=(0, _PAST_TIMEOUT)),
            "store frozen": Kind(2, {"store": self._freeze_store}, variants=lengths),
            "cut from the store": Kind(12, on_ways_to_store(Proxy.refuse), variants=(0, *lengths)),
            "slow store": Kind(12, on_ways_to_store(Proxy.slow_down), variants=(0.2, *lengths)),
            "half-open store": Kind(6, on_proxies(self._to_store, Proxy.silence)),
            "SIGKILL in a step": Kind(6, in_a_step(signal.SIGKILL), variants=traps.OF_SERVERS),
            "SIGSTOP in a step": Kind(2, in_a_step(signal.SIGSTOP), variants=traps.OF_SERVERS),
            "erase killed": Kind(3, {"erase": self._erase}, variants=traps.OF_ERASING),
            # These take a minute to get over, so a run gets one of each for every 200 faults.
            "half-open Kafka": Kind(0, on_proxies(to_kafka, Proxy.silence)),
            "half-open PostgreSQL": Kind(0, on_proxies(self._to_postgres, Proxy.silence), 60),
            "long SIGSTOP": Kind(0, self.on_members(lambda each: each.freeze(40))),
        }
        if isinstance(self._disk, str):
            self.skipped.append(f"full disk: {self._disk}")
            return kinds
        return kinds | {"full disk": Kind(3, {"postgres": partial(self._disk.fill, 3)}, 2)}

    async def send(self, body):
        while True:
            with suppress(KafkaError):
                return await self._producer.send_and_wait(_NAME, body)
            await asyncio.sleep(0.5)

    async def rows(self, query):
        async with asyncio.timeout(_PATIENCE):
            while True:
                with suppress(DevtoolsError):  # PostgreSQL may be restarting.
                    text = await asyncio.to_thread(self._postgres.execute, query, _NAME)
                    return [line.split("|") for line in text.splitlines()]
                await asyncio.sleep(1)

    def more_traffic(self):
        return [self.private.next_request()]

    async def check_storage(self, sent, patience, report):
        await storage.check_storage(self, Topology(**self._direct), sent, patience, report)

    async def faults_of_its_own(self):
        """spanjudge retries a deadlock, so only the server's log tells of one."""
        self._note_deadlocks()
        return [f"PostgreSQL found {self._deadlocks} deadlocks"] if self._deadlocks else []

    def _start_kafka(self):
        self._kafka.start()
        self._kafka.create_topic(_NAME, 6)

    def _start_postgres(self):
        postgres, place = self._postgres, "pg_default"
        postgres.start()
        if isinstance(self._disk, disks.Tmpfs):
            owner, place = postgres.directory.stat(), "small"
            os.chown(self._disk.path, owner.st_uid, owner.st_gid)
            postgres.execute(f"CREATE TABLESPACE {place} LOCATION '{self._disk.path}'")
        postgres.execute(f"CREATE DATABASE {_NAME} TABLESPACE {place}")

    def _restart_postgres(self, how):
        self._postgres.stop_signal = how
        self._postgres.stop()
        self._note_deadlocks()
        self._postgres.start()

    def _note_deadlocks(self):
        """The log begins anew at each start."""
        self._deadlocks += self._postgres.log.count("deadlock detected")
        with (self._folder / "postgres.log").open("a") as kept:
            kept.write(self._postgres.log)

    async def _kill_store(self, seconds):
        await asyncio.to_thread(self._s3.stop)
        await asyncio.sleep(seconds)
        await asyncio.to_thread(self._s3.start)

    async def _freeze_store(self, seconds):
        os.kill(self._s3.pid, signal.SIGSTOP)
        try:
            await asyncio.sleep(seconds)
        finally:
            os.kill(self._s3.pid, signal.SIGCONT)

    async def _erase(self, step):
        """The command is killed after that step, and is then run again until it has finished."""
        topology, trap = self._folder / "erase-topology.yaml", self._folder / "erase.trap"
        topology.write_text(json.dumps(self._direct))
        async with asyncio.timeout(_PATIENCE):
            trace = await self.private.choose(self)
            command = [sys.executable, "-m", traps.__name__, "erase", "trace", trace, "--yes"]
            run = partial(subprocess.run, env=environment(trap), capture_output=True, text=True)
            traps.set_trap(trap, step, signal.SIGKILL)
            while True:
                ended = await asyncio.to_thread(run, [*command, f"--topology={topology}"])
                with (self._folder / "erase.log").open("a") as log:
                    log.write(f"{trace}: {ended.returncode} {ended.stderr}\n")
                if ended.returncode == 0 or "nothing of the trace" in ended.stderr:
                    return traps.was_sprung(trap)
                await asyncio.sleep(2)

    async def _visit_the_group(self):
        """A third consumer takes some partitions, commits nothing, and leaves."""
        visitor = AIOKafkaConsumer(_NAME, **self._client, group_id=_NAME, enable_auto_commit=False)
        try:
            with suppress(KafkaError, TimeoutError):
                await asyncio.wait_for(visitor.start(), 10)
                await asyncio.sleep(0.5)
        finally:
            await asyncio.gather(visitor.stop(), return_exceptions=True)
