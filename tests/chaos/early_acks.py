"""spanjudge with its acknowledgements out of order, to show that the oracle notices."""

import asyncio
import runpy

from spanjudge.engine.intake.intake import Intake
from spanjudge.runtime.loops import retry_while_unavailable

_store, _under_way = Intake.store, set()


async def _store_after_acknowledging(*arguments):
    async def later():
        await asyncio.sleep(3)
        await retry_while_unavailable(lambda: _store(*arguments))

    _under_way.add(task := asyncio.create_task(later()))
    task.add_done_callback(_under_way.discard)


if __name__ == "__main__":
    Intake.store = _store_after_acknowledging
    runpy.run_module("spanjudge", run_name="__main__")
