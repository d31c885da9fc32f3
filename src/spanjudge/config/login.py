"""Settings for logging in through an OpenID Connect provider."""

from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    field_validator,
    model_validator,
)

from spanjudge.config.durations import Duration
from spanjudge.config.hosts import is_secure_url
from spanjudge.config.projects import ProjectName
from spanjudge.config.validation import NonEmptyText, OneOrMany, StrictModel

DISCOVERY_PATH = "/.well-known/openid-configuration"

_PROJECTS_HINT = "write `projects: [a, b]`, or `projects: all` for every project"


def _as_issuer(text: str) -> str:
    if not is_secure_url(text):
        raise ValueError("expected a URL that begins with https://; http:// is only for loopback")
    if (url := urlsplit(text)).query or url.fragment or url.username:
        raise ValueError("must end after the path, and hold no user name")
    return text.removesuffix(DISCOVERY_PATH).rstrip("/")


def _split_scopes(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class GroupAccess(StrictModel):
    role: Literal["read", "review", "admin"]
    """What members may do."""
    projects: list[ProjectName] | Literal["all"]
    """A list, or `all`."""

    @model_validator(mode="before")
    @classmethod
    def _check_projects(cls, given: Any) -> Any:
        projects = given.get("projects") if isinstance(given, dict) else None
        if projects != "all" and not (projects and isinstance(projects, list)):
            raise ValueError(f"needs a role and its projects; {_PROJECTS_HINT}")
        if projects in (["all"], ["*"]):
            raise ValueError(f"a list holds the names of projects; {_PROJECTS_HINT}")
        return given


class LoginSettings(StrictModel):
    issuer: Annotated[NonEmptyText, AfterValidator(_as_issuer)]
    """The provider's URL."""
    client_id: NonEmptyText
    """The client's id."""
    client_secret: SecretStr | None = None
    """A public client has none."""
    scopes: Annotated[list[NonEmptyText], BeforeValidator(_split_scopes)] = ["profile", "email"]
    """Asked for besides `openid`."""
    groups_claim: NonEmptyText = "groups"
    """The claim that lists groups, such as `realm_access.roles`."""
    groups: Annotated[
        dict[str, Annotated[list[GroupAccess], OneOrMany, Field(min_length=1)]],
        Field(min_length=1),
    ]
    """Each group's role, or list of roles."""
    lifetime: Duration = 8 * 3600
    """How long a login lasts."""

    @field_validator("lifetime")
    @classmethod
    def _check_lifetime(cls, seconds: float) -> float:
        if seconds < 60:  # `lifetime: 8` would be seconds.
            raise ValueError("must be at least a minute; give a unit, as in 8h")
        return seconds
