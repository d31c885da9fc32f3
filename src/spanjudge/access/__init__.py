"""Keys and logins: how they are made, how they are checked, and what each may do."""

from spanjudge.access.keyring import (
    LOGIN_SECONDS,
    AccessDeniedError,
    Keyring,
    Permission,
    bearer_of,
    require,
)
from spanjudge.access.keys import ADMIN_VARIABLE, create_key, list_keys, prepare_keys, revoke_key

__all__ = [
    "ADMIN_VARIABLE",
    "LOGIN_SECONDS",
    "AccessDeniedError",
    "Keyring",
    "Permission",
    "bearer_of",
    "create_key",
    "list_keys",
    "prepare_keys",
    "require",
    "revoke_key",
]
