"""One score's results in the one form that the gate reads, whether of traces or of examples."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from spanjudge.evals import Output
from spanjudge.features.charts.intervals import SHARE, Estimate, Scale, estimate_of
from spanjudge.features.charts.summaries import scale_of
from spanjudge.features.compare.differences import MeanEvidence
from spanjudge.features.traffic_metrics.estimates import moments_of
from spanjudge.features.traffic_metrics.sampling import Observation

_BOOLEANS = ("true", "false")
_LABELS_SHOWN = 20


class GradedTarget(NamedTuple):
    """What an evaluator said about one target or example."""

    origin: str
    """The id of its trace, session or example. Results with one origin are not independent."""
    input_digest: str | None
    score: float | None
    label: str | None
    title: str = ""
    """How a report names it."""
    explanation: str | None = None


class NoScore(NamedTuple):
    state: Literal["failed", "pending", "skipped", "newly skipped", "blocked"]
    """A target is blocked if the score that would select it failed or is pending. It is newly
    skipped if the baseline scored its example."""
    reason: str


class UngradedTarget(NamedTuple):
    """A target or example that failed or was skipped."""

    origin: str
    input_digest: str | None
    why: NoScore
    title: str = ""
    error: str | None = None
    """The app's, or else the evaluator's. Null if it may not be quoted."""
    has_answer: bool = True


@dataclass
class ScoreResults:
    name: str
    evaluated_by: str
    """The attachment or binding, all of whose criteria fail together."""
    output: Output = field(default_factory=Output)
    is_judge: bool = False
    """A judge gives only what its output declares. Code may add a label or a score."""
    project: str | None = None
    graded: list[GradedTarget] = field(default_factory=list)
    unscored: Counter[NoScore] = field(default_factory=Counter)
    ungraded: list[UngradedTarget] = field(default_factory=list)
    """Those of `unscored` that can be named."""
    examples: set[str] = field(default_factory=set)
    """The input digests and the origins of all that it could have scored."""

    def counted_as_worst(self, allowed_skips: Sequence[str]) -> Counter[NoScore]:
        """The targets with no score, but for allowed skips. They could hide a miss."""

        def is_allowed(each: NoScore) -> bool:
            reason = each.reason.casefold()
            return each.state == "skipped" and any(x.casefold() in reason for x in allowed_skips)

        return Counter({x: n for x, n in self.unscored.items() if n > 0 and not is_allowed(x)})

    def with_new_skips(self, earlier: Iterable[GradedTarget]) -> "ScoreResults":
        """Sets apart the skips of examples that had a score, so that none can be allowed."""
        lost = _examples_of(earlier) - _examples_of(self.graded)
        unscored, ungraded = self.unscored.copy(), []
        for each in self.ungraded:
            why = each.why
            if why.state == "skipped" and unscored[why] > 0 and lost & _examples_of([each]):
                unscored[why] -= 1
                unscored[why := NoScore("newly skipped", why.reason)] += 1
            ungraded.append(each._replace(why=why))
        return replace(self, unscored=unscored, ungraded=ungraded)

    @property
    def has_failures(self) -> bool:
        return any(each.state in ("failed", "pending") for each in +self.unscored)

    @property
    def are_booleans(self) -> bool:
        graded = self.graded
        return bool(graded) and all(x.label in _BOOLEANS and x.score in (0, 1) for x in graded)

    @property
    def labels(self) -> list[str]:
        """Those that were given, the commonest first."""
        return [x for x, _ in Counter(x.label for x in self.graded).most_common() if x is not None]


def _examples_of(targets: Iterable[GradedTarget | UngradedTarget]) -> set[str]:
    return {key for each in targets for key in (each.origin, each.input_digest) if key}


@dataclass(frozen=True)
class GatedSeries:
    """The mean of a score or, with `label`, the share of that label."""

    name: str
    """As it is shown, which is with its project if another has a score of that name."""
    results: ScoreResults = field(compare=False)
    label: str | None = None

    def values(self, graded: Iterable[GradedTarget]) -> list[tuple[GradedTarget, float]]:
        if self.label is None:
            return [(each, each.score) for each in graded if each.score is not None]
        wanted = self.label.casefold()
        return [(x, float(x.label.casefold() == wanted)) for x in graded if x.label is not None]

    @property
    def bounds(self) -> Scale:
        """The range that is certain. A few scores of 0 and 1 do not bound a count."""
        if self.label is not None:
            return SHARE
        return scale_of(self.results.output, is_binary=self.results.are_booleans)

    @property
    def has_impossible_label(self) -> bool:
        """As in `contains:yes`, whose share of 0 would meet any upper bound."""
        is_other = self.label is not None and self.label.casefold() not in _BOOLEANS
        return is_other and self.results.are_booleans and not self.results.output.choices

    def scale_for(self, values: Iterable[float]) -> Scale:
        """The range for an interval, which a chart would also use."""
        if self.label is not None:
            return SHARE
        return scale_of(self.results.output, is_binary=set(values) <= {0, 1})

    def estimate(self, values: Sequence[tuple[GradedTarget, float]]) -> Estimate | None:
        if not values:
            return None
        scale = self.scale_for(value for _, value in values)
        return estimate_of(evidence_of(values).moments, scale, len(values))


def series_to_show(whole: GatedSeries) -> list[GatedSeries]:
    """The mean or, where there are labels and no scores, each label's share."""
    results = whole.results
    if whole.values(results.graded) or not results.labels:
        return [whole]
    return [GatedSeries(f"{whole.name}:{x}", results, x) for x in results.labels[:_LABELS_SHOWN]]


def evidence_of(values: Sequence[tuple[GradedTarget, float]]) -> MeanEvidence:
    by_origin: dict[str, list[float]] = defaultdict(list)
    for target, value in values:
        by_origin[target.origin].append(value)
    clusters = (Observation(sum(own) / len(own), len(own), None) for own in by_origin.values())
    return MeanEvidence(moments_of(clusters), len(values))


def is_blank(answer: object) -> bool:
    return answer is None or (isinstance(answer, str) and not answer.strip())


def digest_of(value: Any) -> str | None:
    """Tells the same input in another run. Users keep baselines, so it must never change."""
    if value is None or value == "":
        return None
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
