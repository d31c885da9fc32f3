"""How do the built-in evaluators get their rows?"""

from collections.abc import Mapping

from spanjudge.catalog.state import BUILT_IN
from spanjudge.evals import BUILT_INS, Evaluator
from spanjudge.store import Database, Transaction
from spanjudge.store import catalog as stored
from spanjudge.store.catalog import Definition, EntryKey


async def sync_built_ins(
    database: Database, built_ins: Mapping[str, Evaluator] = BUILT_INS
) -> None:
    """Adds those that are new or newer, so an old replica that restarts undoes nothing.

    A user's evaluator keeps its name if a later release brings a built-in of the same.
    """

    async def outdated(tx: Transaction) -> list[Evaluator]:
        known = {each.key.name: each for each in await stored.current(tx, "evaluator")}
        return [
            evaluator
            for name, evaluator in built_ins.items()
            if (entry := known.get(name)) is None
            or (
                (entry.definition or {}).get("kind") == BUILT_IN
                and entry.version < evaluator.version
            )
        ]

    async def sync(tx: Transaction) -> None:
        await stored.begin_edit(tx)
        for each in await outdated(tx):
            await stored.add_version(
                tx, EntryKey("evaluator", "", each.name), each.version, _describe(each)
            )

    async with database.read() as tx:
        any_outdated = bool(await outdated(tx))
    if any_outdated:
        await database.write(sync)


def _describe(evaluator: Evaluator) -> Definition:
    parameters = [
        {"name": each.name, "required": each.required, "default": each.default}
        for each in evaluator.parameters.values()
    ]
    return {
        "name": evaluator.name,
        "kind": BUILT_IN,
        "description": evaluator.description,
        "direction": evaluator.direction,
        "parameters": parameters,
    }
