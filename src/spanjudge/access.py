"""Access keys and logins: what each role may do, and how keys are checked, made and revoked."""

import asyncio
import hashlib
import logging
import math
import secrets
import time
from collections.abc import Callable
from enum import Enum

from spanjudge.config import ConfigError, Topology, did_you_mean
from spanjudge.store import (
    Database,
    DatabaseRefusedError,
    DatabaseUnavailableError,
    Transaction,
    keys,
)
from spanjudge.store.keys import AccessKey, KeyRole

logger = logging.getLogger(__name__)

ADMIN_VARIABLE = "SPANJUDGE_ADMIN_KEY"
FRESH_SECONDS = 2.0
LOGIN_SECONDS = 30 * 86_400

_LONGEST_NAME = 100
_SECONDS_BETWEEN_READS = 0.2
_READ_TIMEOUT_SECONDS = 5.0  # Half of what an exporter waits for its answer.


class Permission(Enum):
    SEND_SPANS = "send spans"
    ANNOTATE = "post annotations"
    READ = "read"
    EDIT = "change anything"


_ROLES: dict[Permission, tuple[KeyRole, ...]] = {
    Permission.SEND_SPANS: ("ingest", "admin"),
    Permission.ANNOTATE: ("ingest", "admin"),
    Permission.READ: ("read", "admin"),
    Permission.EDIT: ("admin",),
}


class AccessDeniedError(Exception):
    def __init__(self, message: str, *, has_key: bool) -> None:
        super().__init__(message)
        self.has_key = has_key
        """Whether the caller is known, and only lacks the role."""


def bearer_of(authorization: str) -> str:
    """The key in an Authorization header. The word Bearer may be left out."""
    return authorization.strip().rpartition(" ")[2]


def require(key: AccessKey | None, permission: Permission) -> AccessKey:
    """Returns the key if its role has the permission, and else raises AccessDeniedError."""
    if key is None:
        advice = "send the header 'Authorization: Bearer KEY'"
        raise AccessDeniedError(f"the key is missing, unknown or revoked; {advice}", has_key=False)
    if key.role not in (roles := _ROLES[permission]):
        raise AccessDeniedError(
            f"the key '{key.name}' has the role {key.role}, which may not {permission.value}; "
            f"that takes {' or '.join(roles)}",
            has_key=True,
        )
    return key


class Keyring:
    """A cache of the keys and logins, at most FRESH_SECONDS old. Callers share each read.

    In an outage, a secret that was valid stays valid, since no data can be reached with it. For
    any other, DatabaseUnavailableError is raised: it may belong to a key that was just made.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys: dict[str, AccessKey] = {}
        self._logins: dict[str, AccessKey] = {}
        self._read_at = self._tried_at = -math.inf
        self._reading: asyncio.Task[bool] | None = None

    async def key_of(self, secret: str) -> AccessKey | None:
        digest = _digest_of(secret)
        return await self._find(lambda: self._keys.get(digest)) if secret else None

    async def key_of_login(self, token: str) -> AccessKey | None:
        digest = _digest_of(token)
        return await self._find(lambda: self._logins.get(digest)) if token else None

    async def log_in(self, key: AccessKey) -> str:
        """Gives a token for a cookie, so that the browser need not keep the key."""
        token = _new_secret()
        digest = _digest_of(token)
        await self._database.write(lambda tx: keys.add_login(tx, key.id, digest, LOGIN_SECONDS))
        return token

    async def log_out(self, token: str) -> None:
        digest = _digest_of(token)
        await self._database.write(lambda tx: keys.remove_login(tx, digest))
        await self._read_since(time.monotonic())

    async def _find(self, lookup: Callable[[], AccessKey | None]) -> AccessKey | None:
        now = time.monotonic()
        is_current = await self._read_since(now - FRESH_SECONDS if lookup() else now)
        if (key := lookup()) or is_current:
            return key
        raise DatabaseUnavailableError(f"cannot read the keys in {self._database.name}")

    async def _read_since(self, moment: float) -> bool:
        """Whether the cache now holds all that was committed before `moment`."""
        while self._read_at < moment:
            if self._reading is None or self._reading.done():
                self._reading = asyncio.create_task(self._read())
            done, _ = await asyncio.wait([self._reading], timeout=_READ_TIMEOUT_SECONDS)
            if not done or not done.pop().result():
                return False
        return True

    async def _read(self) -> bool:
        # So that a flood of wrong keys is no load on the database.
        await asyncio.sleep(max(self._tried_at + _SECONDS_BETWEEN_READS - time.monotonic(), 0))
        self._tried_at = time.monotonic()
        try:
            async with self._database.read() as tx:
                logins, known = await keys.read_logins(tx), await keys.read(tx)
        except (DatabaseUnavailableError, DatabaseRefusedError):
            return False
        self._keys = {digest: key for digest, key in known.items() if not key.revoked_at}
        by_id = {key.id: key for key in self._keys.values()}
        self._logins = {digest: by_id[each] for digest, each in logins.items() if each in by_id}
        self._read_at = self._tried_at
        return True


async def create_key(database: Database, name: str | None, role: KeyRole) -> tuple[AccessKey, str]:
    """Gives the secret too, which is kept nowhere. Raises ConfigError."""
    secret = _new_secret()
    name = f"{role}-{secrets.token_hex(2)}" if name is None else name.strip()
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable() or name.isdecimal():
        raise ConfigError(f"a key's name is 1 to {_LONGEST_NAME} characters, and not a number")
    if name == ADMIN_VARIABLE:
        raise ConfigError(f"the name {name} is reserved for the key in that variable")

    async def add(tx: Transaction) -> AccessKey:
        if any(each.name == name for each in await _live(tx)):
            raise ConfigError(f"there is already a key named '{name}'; choose another name")
        return await keys.add(tx, name, role, _digest_of(secret))

    return await database.write(add), secret


async def list_keys(database: Database) -> list[AccessKey]:
    """Oldest first, including revoked keys."""
    async with database.read() as tx:
        return list((await keys.read(tx)).values())


async def revoke_key(database: Database, wanted: str) -> list[AccessKey]:
    """`wanted` is a name, an id or, for one that has leaked, the secret. Raises ConfigError."""

    async def revoke(tx: Transaction) -> list[AccessKey]:
        known = await keys.read(tx)
        found = [
            key
            for digest, key in known.items()
            if wanted in (key.name, str(key.id)) or digest == _digest_of(wanted)
        ]
        if not found:
            names = [each.name for each in await _live(tx)]
            hint = did_you_mean(wanted, names) if names else "there are no keys"
            raise ConfigError(f"no key has that name or id; {hint}")
        for key in found:
            await keys.revoke(tx, key.id)
        return [key for key in found if not key.revoked_at] or found[-1:]

    return await database.write(revoke)


async def prepare_keys(database: Database, topology: Topology) -> None:
    """Stores the topology's admin key. Raises ConfigError if keys are needed and there is none."""

    async def prepare(tx: Transaction) -> bool:
        if topology.admin_key:
            digest = _digest_of(topology.admin_key.get_secret_value())
            key = await keys.add(tx, ADMIN_VARIABLE, "admin", digest)
            if key.revoked_at:
                logger.warning("the key in %s has been revoked, and is ignored", ADMIN_VARIABLE)
            else:
                await keys.remove_others_with_name(tx, key)
        return bool(await _live(tx))

    if not await database.write(prepare) and (exposure := topology.exposure):
        raise ConfigError(
            f"{exposure}, so it needs a key, and {database.name} has none.\n"
            f"Make one with `spanjudge keys create --role admin`, or set {ADMIN_VARIABLE}."
        )


async def _live(tx: Transaction) -> list[AccessKey]:
    return [each for each in (await keys.read(tx)).values() if not each.revoked_at]


def _new_secret() -> str:
    return f"sj_{secrets.token_hex(32)}"


def _digest_of(secret: str) -> str:
    """256 random bits cannot be guessed, so the hash need be neither slow nor salted."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
