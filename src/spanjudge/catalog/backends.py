"""What evaluators run on in this process: the topology's model providers, and the sandboxes."""

from collections.abc import Mapping
from typing import Literal, cast

from spanjudge.catalog.limits import NO_LIMITS, ProjectLimits
from spanjudge.config import ConfigError, Problem, Topology, did_you_mean
from spanjudge.config.services import ProviderSettings
from spanjudge.evals import BUILT_INS, Evaluator, Provider, SetupError
from spanjudge.evals.code import Endpoint, Sandboxes
from spanjudge.evals.judges.endpoint import PROVIDER_KINDS, CloudSettings, ProviderKind
from spanjudge.store.engine.projects import owner_among, watched_project


class Backends:
    """Creating it opens no connection. Raises ConfigError for a provider that cannot work."""

    def __init__(self, topology: Topology, built_ins: Mapping[str, Evaluator] = BUILT_INS) -> None:
        self.built_ins = built_ins
        self.webhooks = list(topology.webhooks)
        self.metadata_keys = {name: x.metadata_keys for name, x in topology.projects.items()}
        self.providers = {"openai": _default_provider()} | {
            name: _provider(name, settings) for name, settings in topology.providers.items()
        }
        self.sandboxes = Sandboxes(
            {
                name: Endpoint(each.url.get_secret_value(), each.all_headers, each.timeout)
                for name, each in topology.endpoints.items()
            }
        )
        self.limits = {
            name: ProjectLimits(name, x) for name, x in topology.projects.items() if x.is_limited
        }
        for name in self.limits:
            if watched := self.limits_of(watched_project(name)).project:
                raise ConfigError(f"projects.{name}: the limits of '{watched}' cover it already")

    def limits_of(self, project: str | None) -> ProjectLimits:
        """What is shared has no project, and no limits."""
        project = owner_among(self.limits, project)
        return NO_LIMITS if project is None else self.limits[project]

    def may_notify(self, project: str, webhook: str) -> bool:
        """A webhook that some projects list is theirs alone, since alerts tell of traffic."""
        if (own := self.limits_of(project).settings.webhooks) is not None:
            return webhook in own
        return not any(webhook in (each.settings.webhooks or ()) for each in self.limits.values())

    def problems_with_webhook(self, name: str, project: str) -> list[Problem]:
        """Another project's webhook counts as missing. `limit_checks` enforces a project's list."""
        usable = [each for each in self.webhooks if self.may_notify(project, each)]
        has_list = self.limits_of(project).settings.webhooks is not None
        if name in (self.webhooks if has_list else usable):
            return []
        hint = did_you_mean(name, usable) if usable else "add it under webhooks"
        return [Problem(("notify",), f"the topology has no webhook named '{name}'; {hint}")]

    def provider(self, name: str) -> Provider:
        """An unknown provider fails only when called, since an intake's topology need name none."""
        cause = f"the runner's topology has no provider named '{name}'"
        return self.providers.get(name) or _UnusableProvider(name, cause)

    def problems_with(
        self, kind: Literal["provider", "endpoint"], name: str | None, project: str | None = None
    ) -> list[Problem]:
        configured = self.providers if kind == "provider" else self.sandboxes.endpoints
        if isinstance(found := configured.get(name or ""), _UnusableProvider):
            return [Problem((kind,), found.cause)]
        if name is None or name in configured:
            return []
        if problem := self.limits_of(project).problem_with_service(kind, name):
            return [Problem((kind,), problem)]
        hint = did_you_mean(name, configured) if configured else f"add it under {kind}s"
        return [Problem((kind,), f"the topology has no {kind} named '{name}'; {hint}")]

    async def aclose(self) -> None:
        await self.sandboxes.aclose()
        for provider in self.providers.values():
            await provider.aclose()


class _UnusableProvider(Provider):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, base_url=PROVIDER_KINDS["openai"].url, api_key="")
        self.cause = cause

    async def open(self) -> None:
        raise SetupError(self.cause)


def _default_provider() -> Provider:
    """Bad OPENAI_ variables may be meant for another program, so only a judge fails on them."""
    try:
        return Provider("openai")
    except ValueError as error:
        return _UnusableProvider("openai", f"the provider 'openai' cannot work: {error}")


def _provider(name: str, settings: ProviderSettings) -> Provider:
    cloud = settings.model_dump(include=set(CloudSettings._fields))
    # A gateway is often named after the cloud behind it.
    is_gateway = name in ("bedrock", "vertex") and settings.base_url and not any(cloud.values())
    kind = settings.kind or (name if name in PROVIDER_KINDS and not is_gateway else "compatible")
    try:
        return Provider(
            name,
            cast(ProviderKind, kind),
            base_url=settings.base_url.get_secret_value() if settings.base_url else None,
            # If the named variable is unset, the usual one must not stand in for it.
            api_key=settings.key or ("" if settings.api_key_env else None),
            api_version=settings.api_version,
            headers=settings.plain_headers,
            timeout=settings.timeout,
            max_concurrency=settings.max_concurrency,
            prices={model: (each.input, each.output) for model, each in settings.prices.items()},
            **cloud,
        )
    except ValueError as error:
        raise ConfigError(f"providers.{name}: {error}") from None
