"""The text of `why`."""

from collections.abc import Iterator
from datetime import UTC

from spanjudge.features.charts.intervals import Estimate
from spanjudge.features.insights.changes import LevelChange
from spanjudge.features.insights.drivers import percent
from spanjudge.features.insights.themes import Themes
from spanjudge.features.insights.why import DriverReport

_EXAMPLES = 2
_EXAMPLE_LENGTH = 120


def describe_drivers(report: DriverReport, change: LevelChange | None) -> Iterator[str]:
    yield f"{report.name}, from {report.since:%F %H:%M} to {report.until:%F %H:%M} UTC"
    if change:
        yield from (f"  {line}" for line in _describe_change(change))
        if change.at > report.since:
            since = f"{change.at.astimezone(UTC):%FT%RZ}"
            yield f"  To look only at the time since then, use --since {since}"
    if report.failure_rate:
        yield f"  {report.rule}"
        before = report.baseline_failure_rate
        baseline = f" In the baseline, {_with_interval(before)} failed." if before else ""
        yield f"  {_with_interval(report.failure_rate)} fail.{baseline}"
        lacking = f", of which {report.without_spans:,} have only their dimensions"
        lacking = lacking if report.without_spans else ""
        yield f"  The sample has {report.examined:,} scores{lacking}."
    yield ""
    yield report.summary
    for place, driver in enumerate(report.drivers, 1):
        yield f"  {place}. {driver.sentence}"
        inside, outside = map(_with_interval, (driver.inside, driver.outside))
        yield f"     inside {inside}, outside {outside}"
        for condition in driver.conditions:
            if condition.aliases:
                yield f"     {condition.alias_sentence()}"
        if driver.filter:
            yield f"     filter: {driver.filter}"
        if driver.failures:
            ids = dict.fromkeys(each.trace_id or each.session_id or "" for each in driver.failures)
            yield f"     for example: {', '.join(list(ids)[:_EXAMPLES])}"


def describe_themes(found: Themes) -> Iterator[str]:
    if found.themes:
        yield ""
        yield "Themes of the failures:"
    for place, theme in enumerate(found.themes, 1):
        size = f"{theme.count:,} in the sample, {percent(theme.share)} of the failures"
        marks = (size, theme.trend, "grouped by input" if theme.source == "input" else None)
        yield f"  {place}. {theme.title}: {', '.join(filter(None, marks))}"
        for example in theme.examples[:_EXAMPLES]:
            text = " ".join(example.text.split())[:_EXAMPLE_LENGTH]
            yield f"     {example.trace_id or example.session_id}  {text}"
    if found.themes and found.ungrouped:
        yield f"  In no theme: {found.ungrouped:,}"
    if found.note:
        yield ""
        yield found.note


def _describe_change(change: LevelChange) -> Iterator[str]:
    what = "The mean" if change.label is None else f"The share of {change.label!r}"
    before, after = change.before.value, change.after.value
    how = f"{'rose' if after > before else 'fell'} from {before:.3g} to {after:.3g}"
    yield f"{what} {how} at about {change.at.astimezone(UTC):%F %H:%M} UTC."
    if release := change.release:
        yield f"Version {release.version} began at {release.at.astimezone(UTC):%F %H:%M} UTC."
    if change.edit:
        yield f"The scoring itself changed then, to {change.edit.what}, which may be the cause."
    if change.recovered_at:
        yield f"It got better again at about {change.recovered_at.astimezone(UTC):%F %H:%M} UTC."


def _with_interval(rate: Estimate) -> str:
    return f"{percent(rate.value)} ({percent(rate.low or 0)} to {percent(rate.high or 0)})"
