"""A slice is the traffic whose dimensions have certain values. Here it is a value, and SQL."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from sqlalchemy import JSON, ColumnElement, Text, and_, func, literal, or_, select, true

from spanjudge.store.columns import AnyText, to_json
from spanjudge.store.engine.rollups import OTHER
from spanjudge.store.engine.series import FIELD_OF_DIMENSION, METADATA_PREFIX, NO_VALUE
from spanjudge.store.transaction import Transaction

MAX_CONDITIONS = 50


def check_dimension(dimension: str) -> str:
    is_declared = dimension.startswith(METADATA_PREFIX) and dimension != METADATA_PREFIX
    if not (is_declared or dimension in FIELD_OF_DIMENSION):
        raise ValueError(f"must be {', '.join(FIELD_OF_DIMENSION)} or {METADATA_PREFIX}KEY")
    return dimension


class DimensionValue(NamedTuple):
    dimension: str
    value: str

    def __str__(self) -> str:
        """As `where` takes it. The first colon ends the dimension, so any within it is escaped."""
        return f"{self.dimension.replace(':', '%3A')}:{self.value}"


class Slice(tuple[DimensionValue, ...]):
    """Each of its dimensions must have one of its values. The empty slice is all traffic."""

    __slots__ = ()

    def __new__(cls, pairs: Iterable[tuple[str, str]] = ()) -> Self:
        return super().__new__(cls, sorted({DimensionValue(*each) for each in pairs}))

    @classmethod
    def checked(cls, pairs: Iterable[tuple[str, str]]) -> Self:
        """For conditions that a user wrote. Raises ValueError."""
        where = cls(pairs)
        if len(where) > MAX_CONDITIONS:
            raise ValueError(f"has {len(where):,} values, and may have {MAX_CONDITIONS}")
        for dimension, value in where:
            try:
                check_dimension(dimension)
            except ValueError as error:
                raise ValueError(f"'{dimension[:100]}' is no dimension; it {error}") from None
            if not value:
                raise ValueError(f"{dimension} needs a value, or {NO_VALUE} for a missing one")
            if value == OTHER:
                raise ValueError(f"{OTHER} stands for many values; name one of them")
        return where

    def __str__(self) -> str:
        """As in `version is 1.4 or 1.5 and user is ann`."""
        return " and ".join(f"{key} is {' or '.join(x)}" for key, x in self.by_dimension().items())

    def by_dimension(self) -> dict[str, list[str]]:
        values: dict[str, list[str]] = {}
        for dimension, value in self:
            values.setdefault(dimension, []).append(value)
        return values

    def parameters(self) -> list[str]:
        """The values of `where` in a query string."""
        return [str(each) for each in self]

    def matches(self, dimensions: Mapping[str, str | None]) -> bool:
        """`dimensions` has keys such as `user` and `metadata.plan`."""
        wanted = self.by_dimension().items()
        return all((dimensions.get(key) or NO_VALUE) in values for key, values in wanted)

    def narrowed(self, dimension: str, value: str) -> "Slice":
        """The slice with only that value of the dimension."""
        return Slice([*(x for x in self if x.dimension != dimension), (dimension, value)])


ALL_TRAFFIC = Slice()


def in_slice(column: Any, where: Slice) -> ColumnElement[bool]:
    """The SQL condition for a row to be in the slice. `column` is the `c` of a table.

    It is a table of annotations or of failures, or any with a column for each dimension used.
    """

    def has_one_of(dimension: str, values: list[str]) -> Any:
        own, key = _place_of(column, dimension)
        if key is not None:
            return _has_member(own, key, values)
        return own.is_(None) | own.in_(["", *values]) if NO_VALUE in values else own.in_(values)

    return and_(true(), *(has_one_of(*each) for each in where.by_dimension().items()))


def value_of(tx: Transaction, column: Any, dimension: str) -> Any:
    """The SQL for a row's value of the dimension, or `(none)`. `column` is as for `in_slice`."""
    own, key = _place_of(column, dimension)
    value = own if key is None else json_member(tx, own, key)
    return func.coalesce(func.nullif(value, ""), NO_VALUE, type_=AnyText)


def json_member(tx: Transaction, document: Any, key: str) -> Any:
    """The SQL for one member of a JSON object, as text on PostgreSQL."""
    if tx.is_postgres:  # Its JSON operators refuse a document that contains NUL.
        without_nul = func.replace(document.cast(Text), r"\u0000", r"\ufffd")
        return without_nul.cast(JSON).op("->>", return_type=Text)(literal(key, AnyText))
    if to_json(key) == f'"{key}"':
        return func.json_extract(document, f'$."{key}"')
    members = func.json_each(document).table_valued("key", "value").c  # A path has no escapes.
    return select(members.value).where(members.key == key).scalar_subquery()


def _place_of(column: Any, dimension: str) -> tuple[Any, str | None]:
    """The column that stores a dimension, and its key there if that column is JSON."""
    if "facets" in column:
        return column.facets, dimension
    if dimension in FIELD_OF_DIMENSION:
        return column[FIELD_OF_DIMENSION[dimension]], None
    return column.dimensions, dimension.removeprefix(METADATA_PREFIX)


def _has_member(document: Any, key: str, values: list[str]) -> Any:
    """Searches the text, since PostgreSQL's JSON operators refuse a document that contains NUL."""
    # With a comma for its opening brace, every member begins with `,"`, which no string holds.
    text = literal(",", Text) + func.substr(document.cast(Text), 2)

    def contains(value: str) -> Any:
        return func.replace(text, f",{to_json(key)}:{value}", "") != text

    found = [contains(to_json(value)) for value in values]
    if NO_VALUE in values:
        found += [contains('""'), ~contains("")]
    return or_(*found)
