"""What the topology says about one project."""

from collections.abc import Collection, Mapping
from typing import Annotated, Literal

from pydantic import StringConstraints

from spanjudge.config.budget import BudgetSpec
from spanjudge.config.validation import CommaSeparated, StrictModel, did_you_mean
from spanjudge.otlp.split import MAX_PROJECT_NAME

ProjectName = Annotated[str, StringConstraints(min_length=1, max_length=MAX_PROJECT_NAME)]
ServiceKind = Literal["provider", "endpoint", "webhook"]

_Names = Annotated[list[str], CommaSeparated]


class ProjectSettings(StrictModel):
    metadata_keys: _Names = []
    """Metadata keys that become dimensions of scores."""
    session_keys: _Names = []
    """Attributes to try first for the session id."""
    keep: Literal["all", "sampled"] = "all"
    """Which traces to store."""
    providers: _Names | None = None
    """The only providers it may use."""
    endpoints: _Names | None = None
    """The only endpoints it may use."""
    webhooks: _Names | None = None
    """The only webhooks it may notify. By default, those that no project lists."""
    budget: BudgetSpec | None = None
    """Limits all its calls together."""
    parameters: _Names = []
    """Further model parameters that a limited project may set."""

    @property
    def is_limited(self) -> bool:
        limits = (self.providers, self.endpoints, self.webhooks, self.budget)
        return any(each is not None for each in limits)

    def allowed(self, kind: ServiceKind) -> list[str] | None:
        """The names that the project may use, or None if it may use all."""
        lists = {"provider": self.providers, "endpoint": self.endpoints, "webhook": self.webhooks}
        return lists[kind]


def check_project_limits(
    projects: Mapping[str, ProjectSettings],
    aliases: Mapping[str, str],
    configured: Mapping[ServiceKind, Collection[str]],
) -> None:
    """Raises ValueError for a limit that names an unknown service, or that would limit nothing."""
    for project, settings in projects.items():
        for kind, known in configured.items():
            for name in settings.allowed(kind) or ():
                if name not in known:
                    hint = did_you_mean(name, known) if known else f"add it under {kind}s"
                    cause = f"no {kind} is named '{name}'; {hint}"
                    raise ValueError(f"projects.{project}.{kind}s: {cause}")
        if settings.is_limited and (stored_in := aliases.get(project, project)) != project:
            cause = f"'{project}' is an alias; give its limits under projects.{stored_in}"
            raise ValueError(f"projects.{project}: {cause}")
