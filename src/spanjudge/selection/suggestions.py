"""Advice for a name that a filter does not know. A path is suggested only if it compiles."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from difflib import get_close_matches

from spanjudge.selection.fields import FIELDS, WELL_KNOWN_ATTRIBUTES
from spanjudge.selection.terms import Kind

_FROM_OTHER_LANGUAGES = {"true": "True", "false": "False", "null": "None", "none": "None"}
# OpenTelemetry records these once for a process, and not among a span's attributes.
_RESOURCE_NAMESPACES = {
    *("service", "deployment", "telemetry", "host", "os", "process"),
    *("container", "k8s", "cloud", "faas", "device"),
}
_RESOURCE_KEYS = {
    "service": ["service.name"],
    "environment": ["deployment.environment.name", "deployment.environment"],
}
_RESOURCE = {
    Kind.SPAN: "resource",
    Kind.TRACE: "root.resource",
    Kind.SESSION: "traces[0].root.resource",
}
# How the first kind reaches a field of the second. `{0}` is the owner and `{1}` the field's path.
_ROUTES = {
    (Kind.SPAN, Kind.TRACE): "{0}trace.{1}",
    (Kind.TRACE, Kind.SPAN): "{0}root.{1}, or any(s.{1} ... for s in {0}spans)",
    (Kind.SESSION, Kind.SPAN): "any(s.{1} ... for s in {0}spans)",
    (Kind.SESSION, Kind.TRACE): "any(t.{1} ... for t in {0}traces)",
}


@dataclass(frozen=True, slots=True)
class UnknownName:
    """For `s.nmae[:5]` the owner is `s.`, the name is `nmae`, and what follows is `[:5]`."""

    kind: Kind
    owner: str
    """The text before the name, which is empty for a name on the target itself."""
    name: str
    after_name: str
    dotted: str
    """The name and its keys up to the first slice, as an attribute's key."""
    after_dotted: str
    variables: Collection[str]
    compiles: Callable[[Kind, str], bool]
    """Whether a path, such as `root.name`, can be read from a span, trace or session."""

    def advice(self) -> str:
        if self.owner and (self.name == "evals" or self.name.endswith("annotations")):
            return (
                "outside a search, a filter reads only its own target's annotations; "
                f"use a filter on {self.kind} to test annotations['name'].label"
            )
        return next(self._suggestions(), None) or self._as_attribute()

    def _suggestions(self) -> Iterator[str]:
        """Yields advice, the likeliest first."""
        if not (self.owner or self.after_name) and self.name.lower() in _FROM_OTHER_LANGUAGES:
            yield f"did you mean {_FROM_OTHER_LANGUAGES[self.name.lower()]}?"
        namespace, dot, _ = self.dotted.partition(".")
        if self.dotted in _RESOURCE_KEYS or (dot and namespace in _RESOURCE_NAMESPACES):
            keys = _RESOURCE_KEYS.get(self.dotted, [self.dotted])
            yield f"it belongs to the resource: write {' or '.join(map(self._resource, keys))}"
        for kind in FIELDS:
            yield from self._fields_of(kind)
        own = () if self.owner else (*self.variables, "annotations")
        known = [*FIELDS[self.kind], *WELL_KNOWN_ATTRIBUTES, "attributes", *own]
        for wrong, rest in ((self.dotted, self.after_dotted), (self.name, self.after_name)):
            for meant in get_close_matches(wrong, known, cutoff=0.7):
                is_annotation = meant == "annotations" and rest.startswith("['")
                if is_annotation or self.compiles(self.kind, meant + rest):
                    yield f"did you mean {meant!r}?"

    def _fields_of(self, kind: Kind) -> Iterator[str]:
        """Suggests a field of `kind`, which may follow the kind's name: `span.latency_ms`."""
        is_prefixed = self.name == kind.name.lower() and self.after_name.startswith(".")
        path = self.after_name[1:] if is_prefixed else self.name + self.after_name
        if not (is_prefixed or self.name in FIELDS[kind]) or not self.compiles(kind, path):
            return
        if kind is self.kind:
            yield f"leave out '{self.name}.'"
        elif route := _ROUTES.get((self.kind, kind)):
            way = route.format(self.owner, path)
            yield f"it is a field of {kind}, not of {self.kind}: write {way}"
        else:
            yield f"it is a field of {kind}, so only a filter on {kind} can read it"

    def _as_attribute(self) -> str:
        attribute = f"{self.owner}attributes[{self.dotted!r}]"
        if self.owner or self.after_name:
            resource = self._resource(self.dotted)
            return f"write {attribute} for a span's attribute, or {resource} for its resource's"
        return f"put text in quotes, and read an attribute as {attribute}"

    def _resource(self, key: str) -> str:
        return f"{self.owner}{_RESOURCE[self.kind]}[{key!r}]"
