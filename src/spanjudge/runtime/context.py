"""The context that the engine and every feature take: the database, topology and catalog."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager

from spanjudge.catalog import Backends, CatalogSnapshot, Editor, LiveCatalog, sync_built_ins
from spanjudge.config import Topology
from spanjudge.evals import BUILT_INS, Evaluator
from spanjudge.runtime.loops import Scheduler
from spanjudge.store import Database
from spanjudge.store.migrate import migrate
from spanjudge.store.object_store import ObjectStore


class Context:
    """There is one in each process. Making it opens no connection."""

    def __init__(
        self, database: Database, topology: Topology, built_ins: Mapping[str, Evaluator] = BUILT_INS
    ) -> None:
        self.database = database
        self.topology = topology
        url = topology.spans_url
        self.objects = database.objects = ObjectStore(url, topology.spans_store) if url else None
        self.backends = Backends(topology, built_ins)
        self.catalog = LiveCatalog(self.backends)
        self.editor = Editor(database, self.backends)
        self.scheduler = Scheduler()

    async def current_catalog(self) -> CatalogSnapshot:
        """Reads it in a transaction of its own. Within another, use `catalog.current`."""
        async with self.database.read() as tx:
            return await self.catalog.current(tx)

    async def aclose(self) -> None:
        """Stops the sandboxes and closes the connections to providers, but not the database."""
        if self.objects:
            self.objects.close()
        await self.backends.aclose()


async def prepare_database(database: Database) -> None:
    await migrate(database)
    await sync_built_ins(database)


@asynccontextmanager
async def open_context(topology: Topology) -> AsyncIterator[Context]:
    """For a command that does one thing, and so does not wait for a database that is down."""
    database = Database(topology.database)
    try:
        async with aclosing(Context(database, topology)) as context:
            await prepare_database(database)
            yield context
    finally:
        await database.close()
