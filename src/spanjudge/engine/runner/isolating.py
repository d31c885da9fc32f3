"""What if one result cannot be stored? It fails alone, and the rest of its batch is kept."""

import logging
from collections.abc import Awaitable, Callable, Sequence

from spanjudge.engine.runner.caller import Attempt
from spanjudge.engine.runner.recording import RunResult
from spanjudge.runtime.outcomes import Failed
from spanjudge.store import DatabaseRefusedError

logger = logging.getLogger(__name__)

UNSTORABLE = "its result could not be stored"


async def write_isolating(
    write: Callable[[Sequence[RunResult]], Awaitable[None]], results: Sequence[RunResult]
) -> None:
    try:
        return await write(results)
    except DatabaseRefusedError:
        raise
    except Exception as error:
        cause = type(error).__name__  # Its words might quote the result.
    if middle := len(results) // 2:
        await write_isolating(write, results[:middle])
        await write_isolating(write, results[middle:])
        return None
    (result,) = results
    logger.error("the result of run %d could not be stored: %s", result.run.id, cause)
    failed = Attempt(Failed(UNSTORABLE, cause), result.attempt.spent)
    return await write([result._replace(attempt=failed)])
