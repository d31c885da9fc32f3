"""Compiled statements store and return the same values as SQLAlchemy does."""

from datetime import UTC, datetime

import pytest
from sqlalchemy import Column, MetaData, Table, bindparam, cast, insert, select, types, update

from spanjudge.store import Database, schema
from spanjudge.store.columns import AnyText, ExactJson, UtcTime
from spanjudge.store.compiled import Bulk, Prepared

DOCUMENTS = [{"a": [1, 2.5, None, "é"]}, [], "text", True]
VALUES = {
    types.Integer: [0, -(2**31), 2**31 - 1],
    types.BigInteger: [0, -(2**63), 2**63 - 1],
    types.Float: [0.1, 1_800_000_000.123456],
    types.Double: [0.1, -1e300, 3.0],
    types.Boolean: [True, False],
    types.Text: ["", "é", "007"],
    types.LargeBinary: [b"", b"\0\xff"],
    types.JSON: DOCUMENTS,
    ExactJson: [*DOCUMENTS, {"large": 2**70 + 1}],
    AnyText: ["", "é", "a\0b", "\uffff0"],
    UtcTime: [datetime(2026, 3, 14, tzinfo=UTC), datetime(1970, 1, 1, 0, 0, 0, 1, UTC)],
}
SCHEMA_TYPES = {
    repr(column.type) + str(getattr(column.type, "none_as_null", "")): column.type
    for table in schema.metadata.tables.values()
    for column in table.columns
}


def table_of(kind, name="things"):
    key = Column("id", types.Integer, primary_key=True, autoincrement=False)
    return Table(name, MetaData(), key, Column("value", kind))


async def check_round_trips(tx, table):
    values = [*VALUES[type(table.c.value.type)], None]
    await tx.connection.run(table.create)
    prepared = Prepared(lambda _: insert(table).values(id=bindparam("n"), value=bindparam("v")))
    for n, value in enumerate(values):
        await tx.execute(insert(table).values(id=n, value=value))
        await prepared.run(tx, n=100 + n, v=value)
    await Bulk(table, ("id", "value")).insert(tx, list(enumerate(values, 200)))

    query = select(table.c.value, cast(table.c.value, types.Text).label("stored")).order_by("id")
    if isinstance(table.c.value.type, types.LargeBinary):  # Not every blob is text.
        query = query.with_only_columns(table.c.value, table.c.value.label("stored"))
    for rows in (await tx.rows(query), await Prepared(lambda _: query).run(tx)):
        assert [repr(row.value) for row in rows] == [*map(repr, values)] * 3, table.c.value.type
        stored = [row.stored for row in rows]
        assert stored == stored[: len(values)] * 3, table.c.value.type


async def test_every_column_type_makes_the_same_round_trip_as_through_sqlalchemy(database_url):
    async def check_all(tx):
        for n, kind in enumerate(SCHEMA_TYPES.values()):
            await check_round_trips(tx, table_of(kind, f"things_{n}"))

    assert {type(each) for each in SCHEMA_TYPES.values()} == VALUES.keys()
    database = Database(database_url)
    try:
        await database.write(check_all)
    finally:
        await database.close()


class ShoutedText(AnyText):
    cache_ok = True


@pytest.mark.parametrize("kind", [types.Numeric, types.DateTime, ShoutedText])
@pytest.mark.parametrize(
    "define",
    [
        lambda table: Bulk(table, ("id", "value")),
        lambda table: Prepared(lambda _: select(table)),
        lambda table: Prepared(lambda _: update(table).values(value=bindparam("value"))),
    ],
    ids=["bulk", "result", "parameter"],
)
def test_an_unknown_type_is_refused_when_the_statement_is_defined(define, kind):
    with pytest.raises(TypeError, match=f"value has the type {kind.__name__}, which compiled"):
        define(table_of(kind))


def test_keys_that_would_need_converting_are_refused():
    table = table_of(AnyText)
    with pytest.raises(TypeError, match=r"things\.value cannot hold the keys"):
        Prepared(lambda among: select(table.c.id).where(among(table.c.value)))
