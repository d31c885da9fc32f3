"""Which charts does a project have, and which stretch of time do they show unless one is chosen?"""

from dataclasses import dataclass

from spanjudge.catalog import Attachment, CatalogSnapshot
from spanjudge.evals import Output
from spanjudge.features.charts.figures import ChartLine, output_of, timeline
from spanjudge.features.charts.windows import Window
from spanjudge.store import Transaction
from spanjudge.store.engine import rollups
from spanjudge.store.engine.rollups import DAY
from spanjudge.store.engine.series import ATTACHED, Series

_FIRST_RANGES = (3600, 6 * 3600)


@dataclass(frozen=True)
class Charted:
    series: Series
    attachment: Attachment | None
    """None for what was posted, and once the attachment is removed."""
    output: Output
    """A correction goes by the output of the attachment whose name it bears."""


@dataclass(frozen=True)
class Chart:
    of: Charted
    whole: ChartLine | None
    split: list[ChartLine]


def charted(
    catalog: CatalogSnapshot, project: str, name: str, source: str | None = None
) -> Charted:
    """With no `source`, the attachment of that name is meant."""
    series = Series(project, name, source or ATTACHED + name)
    by_name = {each.spec.name: each for each in catalog.of_project(project)}
    namesake = by_name.get(series.attachment or name)
    output = output_of(namesake) if namesake else Output()
    return Charted(series, namesake if series.attachment else None, output)


async def series_of(
    tx: Transaction, catalog: CatalogSnapshot, project: str, since: float, until: float
) -> dict[Series, set[str]]:
    """Attachments first, even those with nothing yet, and each series with its facets."""
    found = await rollups.series_between(tx, project, since, until)
    for attachment in catalog.of_project(project):
        if not attachment.spec.shadow:
            found.setdefault(Series.of_attachment(project, attachment.spec.name), set())
    # An evaluator that gives several scores has nothing but failures under its own name.
    several = {each.source for each in found if each.attachment not in (None, each.name)}
    for series in list(found):
        if series.source in several and series.name == series.attachment:
            counts = await rollups.read(tx, series, [_days(since, until)], "", None)
            if not any(row.sums.total for row in counts):
                del found[series]
    return dict(sorted(found.items(), key=lambda each: (each[0].attachment is None, each[0])))


def _days(since: float, until: float) -> rollups.Stretch:
    return rollups.Stretch(rollups.WIDTHS[-1], int(since) - DAY, int(until))


async def read_chart(tx: Transaction, of: Charted, window: Window, facet: str = "") -> Chart:
    whole = await timeline(tx, of.series, of.output, window)
    split = await timeline(tx, of.series, of.output, window, facet) if whole and facet else []
    return Chart(of, whole[0] if whole else None, split)


def usual_range(extent: tuple[int, int] | None, now: float) -> int:
    """A day, in seconds; or less for a project so new that a day would squeeze it into a corner."""
    age = now - extent[0] if extent else 0
    return next((each for each in _FIRST_RANGES if age <= each), DAY)
