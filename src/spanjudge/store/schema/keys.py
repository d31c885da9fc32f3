"""The tables of keys and logins. Neither holds a secret, only its SHA-256."""

from sqlalchemy import BigInteger, Column, Float, ForeignKey, Table, Text, UniqueConstraint

from spanjudge.store.columns import AnyText, UtcTime
from spanjudge.store.schema.base import key, metadata, numbered, required

access_keys = numbered(
    "access_keys",
    required("name", AnyText),
    required("role", Text),
    required("digest", Text),
    required("created_at", UtcTime),
    Column("revoked_at", UtcTime),
    UniqueConstraint("digest"),
)

logins = Table(
    "logins",
    metadata,
    key("digest", Text),
    required("key_id", BigInteger, ForeignKey(access_keys.c.id, ondelete="CASCADE")),
    required("expires_at", Float),
)
