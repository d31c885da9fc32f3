"""What becomes of the traces that wait on a Kafka topic that has left the topology?

Each intake keeps saying which topic it has, even while the brokers are away. A topic that none has
had for an hour will bring nothing more, so its watermark moves with the clock, as if caught up.
"""

import math

from spanjudge.config import Topology
from spanjudge.engine.intake.batch import RECEIVERS
from spanjudge.engine.intake.intake import kafka_source
from spanjudge.store import Database, Transaction
from spanjudge.store.engine import watermarks
from spanjudge.store.engine.watermarks import PartitionProgress

POLL_SECONDS = 60
DROPPED_SECONDS = 3600

_GRACE_SECONDS = 3 * POLL_SECONDS
"""After a stop or a database outage, the other intakes need time to be heard again."""


class DroppedTopics:
    def __init__(self, database: Database, topology: Topology) -> None:
        self._database = database
        self._own = [kafka_source(topology.kafka.topic)] if topology.kafka else []
        self._last_step = self._up_since = -math.inf

    async def step(self) -> None:
        await self._database.write(self._step)

    async def _step(self, tx: Transaction) -> None:
        if tx.now - self._last_step > 1.5 * POLL_SECONDS:
            self._up_since = tx.now
        self._last_step = tx.now
        heard = await watermarks.heard_at(tx)
        others = {x.source for x in await watermarks.of_sources(tx)} - {RECEIVERS, *self._own}
        progress = [watermarks.heard(each, tx.now) for each in (*self._own, *others - heard.keys())]
        if tx.now - self._up_since >= _GRACE_SECONDS:
            for source in (x for x in others if tx.now - heard.get(x, tx.now) >= DROPPED_SECONDS):
                partitions = await watermarks.of_partitions(tx, source)
                progress += (PartitionProgress(source, each, tx.now) for each in partitions)
        await watermarks.advance(tx, progress)
