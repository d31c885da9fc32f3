"""What may a key of each role do?"""

from enum import Enum

from spanjudge.store.keys import AccessKey, KeyRole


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
    """Raises RefusedError."""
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
