"""A caller's roles and projects. Every decision about access is made here.

Where a function takes a project, None stands for all of them, as for an entry that they share.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum

from spanjudge.store.engine.projects import is_within
from spanjudge.store.keys import AccessKey, KeyRole


class Permission(Enum):
    SEND_SPANS = "send spans"
    ANNOTATE = "post annotations"
    READ = "read"
    REVIEW = "label or correct"
    EDIT = "do this"


_ROLES: dict[Permission, tuple[KeyRole, ...]] = {
    Permission.SEND_SPANS: ("ingest", "admin"),
    Permission.ANNOTATE: ("ingest", "review", "admin"),
    Permission.READ: ("read", "review", "admin"),
    Permission.REVIEW: ("review", "admin"),
    Permission.EDIT: ("admin",),
}


class AccessDeniedError(Exception):
    """The caller is known, and lacks the role."""


class UnknownProjectError(LookupError):
    """The project is not the caller's. The message is the same whether or not it exists."""

    def __init__(self, project: str) -> None:
        super().__init__(f"there is no project {project[:200]!r}")


@dataclass(frozen=True)
class RoleGrant:
    role: KeyRole
    projects: frozenset[str] | None = None

    def covers(self, project: str | None) -> bool:
        """A project's grant also covers the projects that hold its judges' traces."""
        return self.projects is None or is_within(self.projects, project)


@dataclass(frozen=True)
class Caller:
    id: str
    """It stays the same across logins. Empty where no key is needed."""
    name: str
    """Shown as the author of what the caller writes. Empty where no key is needed."""
    grants: tuple[RoleGrant, ...]

    @classmethod
    def of_key(cls, key: AccessKey) -> "Caller":
        projects = None if key.projects is None else frozenset(key.projects)
        return cls(f"key:{key.id}", key.name, (RoleGrant(key.role, projects),))

    @property
    def sees_all(self) -> bool:
        return any(each.projects is None for each in self.grants)

    def sees(self, project: str | None) -> bool:
        """Whether the project exists for this caller. What is shared exists for everyone."""
        return project is None or any(each.covers(project) for each in self.grants)

    def may(self, permission: Permission, project: str | None) -> bool:
        return any(each.covers(project) for each in self._granting(permission))

    def may_read(self, owner: str | None) -> bool:
        """Whether it may read what is shared or this project's. Sending spans is not enough."""
        return owner is None or self.may(Permission.READ, owner)

    def may_somewhere(self, permission: Permission) -> bool:
        return bool(self._granting(permission))

    def projects(self, permission: Permission) -> frozenset[str] | None:
        """The projects that are named as having the permission, or None if all have it."""
        if self.may(permission, None):
            return None
        return frozenset(name for x in self._granting(permission) for name in x.projects or ())

    def require(self, permission: Permission, project: str | None) -> None:
        """Raises UnknownProjectError or AccessDeniedError."""
        if project is not None and not self.sees(project):
            raise UnknownProjectError(project)
        self.require_somewhere(permission)
        if not self.may(permission, project):
            where = "all projects" if project is None else f"the project {project!r}"
            raise AccessDeniedError(
                f"'{self.name}' may not {permission.value}; "
                f"that takes {_roles_with(permission)} for {where}"
            )

    def require_edit(self, what: str, owner: str | None, advice: str = "") -> None:
        """As `require`, for a thing that is shared if it has no owner."""
        if owner is None and not self.may(Permission.EDIT, None):
            refusal = f"{what} is shared, so only an admin of all projects may change it"
            raise AccessDeniedError(f"{refusal}; {advice}" if advice else refusal)
        self.require(Permission.EDIT, owner)

    def require_somewhere(self, permission: Permission) -> None:
        """Raises AccessDeniedError."""
        if not self.may_somewhere(permission):
            held = " and ".join(sorted({each.role for each in self.grants}))
            raise AccessDeniedError(
                f"'{self.name}' has the role {held}, which may not {permission.value}; "
                f"that takes {_roles_with(permission)}"
            )

    def _granting(self, permission: Permission) -> list[RoleGrant]:
        return [each for each in self.grants if each.role in _ROLES[permission]]


def _roles_with(permission: Permission) -> str:
    *others, last = _ROLES[permission]
    return f"{', '.join(others)} or {last}" if others else last


OPERATOR = Caller("", "", (RoleGrant("admin"),))
"""A command, a background loop, or anyone who reaches a server that needs no key."""
NOBODY = Caller("", "", ())
"""Someone who has not logged in yet."""

_caller = ContextVar("caller", default=OPERATOR)


def current_caller() -> Caller:
    """The caller of the request being served.

    A task inherits the caller that started it, and a pool's thread inherits none. So filter on the
    request's own task, and keep nothing filtered where another caller can find it.
    """
    return _caller.get()


@contextmanager
def acting_as(caller: Caller) -> Iterator[None]:
    token = _caller.set(caller)
    try:
        yield
    finally:
        _caller.reset(token)
