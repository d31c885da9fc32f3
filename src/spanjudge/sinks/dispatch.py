"""Which sinks and webhooks does this process send to, and what becomes of those that none does?"""

import logging
from collections.abc import Iterator
from functools import partial

from spanjudge.config import Role, Topology
from spanjudge.config.sinks import KafkaSinkSettings
from spanjudge.features.status.sending import HEARTBEAT_SECONDS, KEEP_DAYS
from spanjudge.runtime.loops import Work, repeat
from spanjudge.sinks.relay import POLL_SECONDS, OutboxRelay
from spanjudge.sinks.sink import Sink
from spanjudge.store import Database, Transaction
from spanjudge.store.engine import destinations, outbox

logger = logging.getLogger(__name__)

_SWEEP_SECONDS = 3600


def sink_named(name: str, topology: Topology) -> Sink:
    """Each kind is imported only if it is used, since its libraries are slow to load."""
    settings = topology.sinks[name]
    if isinstance(settings, KafkaSinkSettings):
        from spanjudge.sinks.kafka import KafkaSink

        return KafkaSink(settings.resolved(topology.kafka))
    from spanjudge.sinks.otlp import OtlpSink
    from spanjudge.sinks.phoenix import PhoenixSink

    match settings.kind:
        case "otlp":
            return OtlpSink(settings)
        case "phoenix":
            return PhoenixSink(settings)


def _couriers(database: Database, topology: Topology) -> Iterator[OutboxRelay]:
    for name in topology.sinks:
        yield OutboxRelay(database, "sink", name, sink_named(name, topology))
    for name, settings in topology.webhooks.items():
        from spanjudge.sinks.webhook import Webhook

        yield OutboxRelay(database, "webhook", name, Webhook(settings, topology))


class Dispatch:
    """A process sends to all that its topology names, whatever its roles."""

    def __init__(self, database: Database, topology: Topology) -> None:
        self._database = database
        self._sweeps = Role.READINESS in topology.roles
        self._last_sweep: float | None = None
        self.couriers = list(_couriers(database, topology))

    async def announce(self) -> None:
        """From the first time on, every process fills their outboxes."""
        for courier in self.couriers:
            await courier.announce()

    def background_work(self) -> Iterator[Work]:
        if self.couriers:
            yield partial(repeat, self.announce, HEARTBEAT_SECONDS)
        for courier in self.couriers:
            yield partial(repeat, courier.step, POLL_SECONDS)
        if self._sweeps:
            yield partial(repeat, self.sweep, _SWEEP_SECONDS)

    async def sweep(self) -> None:
        """The first does nothing: after a long stop, the other processes need time to start."""
        self._last_sweep = await self._database.write(self._sweep)

    async def _sweep(self, tx: Transaction) -> float:
        if self._last_sweep is not None and tx.now - self._last_sweep < 2 * _SWEEP_SECONDS:
            cutoff = tx.now - KEEP_DAYS * 86_400
            gone = [each for each in await destinations.read(tx) if each.heard_at < cutoff]
            await destinations.forget(tx, [each.id for each in gone])
            await outbox.expire(tx, cutoff)
            for each in gone:
                said = "%s %s is forgotten, with all that waited: no process has had it for %d days"
                logger.warning(said, each.kind, each.name, KEEP_DAYS)
        return tx.now

    async def aclose(self) -> None:
        for courier in self.couriers:
            await courier.sink.aclose()
