"""Where does reading a partition resume, and did Kafka's retention get there first?"""

import logging
from functools import partial

from spanjudge.runtime.loops import retry_while_unavailable
from spanjudge.sources.kafka.reader import TopicReader
from spanjudge.store import Database, Transaction
from spanjudge.store.engine import watermarks

logger = logging.getLogger(__name__)


async def resume_offset(
    database: Database, source: str, reader: TopicReader, partition: int
) -> int:
    """Counts what was removed unread, once for all replicas. Call it before storing past a hole."""
    committed, first = await reader.committed_and_first(partition)

    async def note(tx: Transaction) -> int:
        return await watermarks.skip_lost(tx, source, partition, committed, first)

    if first > committed and (lost := await retry_while_unavailable(partial(database.write, note))):
        logger.error(
            "Kafka removed offsets %d to %d of %s, partition %d, before they were read; "
            "raise the topic's retention",
            *(first - lost, first - 1, source, partition),
        )
    return max(committed, first)
