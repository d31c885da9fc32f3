"""The command `why`."""

from functools import partial
from typing import Annotated, Literal

import typer

from spanjudge.cli.commands import open_context_for
from spanjudge.cli.commands.options import SINCE_HELP, AsJson, Project, TopologyFile, Until, Where

_SINCE = f"{SINCE_HELP}  [default: 7d before the latest score]"


def _time(text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="TIME", help=text)
    return option


async def why(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The name of an attachment or of feedback.")
    ],
    project: Project = None,
    since: Annotated[str | None, _time(_SINCE)] = None,
    until: Until = None,
    label: Annotated[
        str,
        typer.Option(
            "--label",
            metavar="LABEL",
            help="Count this label as a failure, in place of bad scores.",
        ),
    ] = "",
    bad: Annotated[
        Literal["low", "high"] | None,
        typer.Option(
            metavar="low|high",
            help="Which scores are bad.  [default: as the score's direction says]",
        ),
    ] = None,
    where: Where = None,
    source: Annotated[
        str,
        typer.Option(
            metavar="HUMAN|LLM|CODE", help="Who gave the scores, if several series have the name."
        ),
    ] = "",
    baseline_since: Annotated[
        str | None, _time("The start of the baseline. By default it is as long as the range.")
    ] = None,
    baseline_until: Annotated[
        str | None, _time("The end of the baseline.  [default: --since]")
    ] = None,
    themes_by: Annotated[
        Literal["explanation", "input", "none"],
        typer.Option(
            metavar="explanation|input|none",
            help="The text by which to group failures into themes.",
        ),
    ] = "explanation",
    as_json: AsJson = False,
    topology: TopologyFile = None,
) -> None:
    """Say where a score fails, and in what ways."""
    from spanjudge.cli.arguments import only_project, validate_fields
    from spanjudge.cli.opening import note_if_no_spans
    from spanjudge.cli.terminal import print_json, print_lines, warn
    from spanjudge.cli.why import describe_drivers, describe_themes
    from spanjudge.features.charts.series import ChartRange
    from spanjudge.features.insights.changes import read_changes
    from spanjudge.features.insights.themes import Themes
    from spanjudge.features.insights.why import WhyQuery, default_since, read_drivers, read_themes

    fields: dict[str, object] = {
        "name": name,
        "source": source,
        "label": label,
        "bad": bad,
        "where": where or [],
    }
    fields |= {"baseline_since": baseline_since, "baseline_until": baseline_until}
    fields |= {"until": until} if until else {}
    end = (
        validate_fields(ChartRange, {"since": "1970-01-01", "until": until}).until
        if until
        else None
    )
    async with open_context_for(topology) as context:
        project = project or await only_project(context, name)
        start = since or await default_since(context, project, end)
        query = validate_fields(WhyQuery, fields | {"since": start})
        changes = await read_changes(context, project, query)
        query = changes.with_earlier_baseline(query)
        report = await read_drivers(context, project, query)
        if not report.examined:
            await note_if_no_spans(context, project)
        if not as_json:  # Themes take longer.
            print_lines(describe_drivers(report, changes.level))
        themes = Themes()
        if themes_by != "none":
            progress = partial(warn, level="themes")
            themes = await read_themes(context, project, query, themes_by, progress)
    if as_json:
        added = {"themes": themes.themes, "ungrouped": themes.ungrouped, "themes_note": themes.note}
        print_json(vars(report) | {"change": changes.level} | added)
    else:
        print_lines(describe_themes(themes))
