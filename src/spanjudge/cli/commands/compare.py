"""The command `compare`."""

from typing import Annotated

import typer

from spanjudge.cli.commands import open_context_for
from spanjudge.cli.commands.options import SINCE_HELP, AsJson, Project, TopologyFile, Until, Where


async def compare(
    a: Annotated[
        str,
        typer.Argument(metavar="A", help="The baseline, as in 1.4.0, or with --by time, 2d..1d."),
    ],
    b: Annotated[str, typer.Argument(metavar="B", help="The value or range to compare with A.")],
    project: Project = None,
    by: Annotated[
        str,
        typer.Option(
            metavar="DIMENSION",
            help="What to compare by: version, model, service, environment, user, metadata.KEY "
            "or time.",
        ),
    ] = "version",
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help=f"{SINCE_HELP}  [default: 7d before the latest trace]",
        ),
    ] = None,
    until: Until = None,
    where: Where = None,
    maximize: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Higher is better in this score. May be repeated."),
    ] = None,
    minimize: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Lower is better in this score. May be repeated."),
    ] = None,
    tolerance: Annotated[
        float,
        typer.Option(metavar="SHARE", help="Allow latency or cost to rise by this share."),
    ] = 0.1,
    fail_if_worse: Annotated[
        bool,
        typer.Option("--fail-if-worse", help="Exit with status 3 if B is worse in anything."),
    ] = False,
    as_json: AsJson = False,
    topology: TopologyFile = None,
) -> int:
    """Compare the scores of two releases, models or time ranges."""
    from spanjudge.cli.arguments import only_project, validate_fields
    from spanjudge.cli.compare import print_comparison
    from spanjudge.cli.execution import REQUIREMENT_NOT_MET
    from spanjudge.cli.terminal import print_json
    from spanjudge.features.compare.comparison import compare
    from spanjudge.features.compare.query import CompareQuery
    from spanjudge.features.compare.wording import conclusion
    from spanjudge.runtime.errors import NotFoundError

    sides = {"by": by, "a": a, "b": b, "since": since, "until": until, "where": where}
    rules = {"maximize": maximize, "minimize": minimize, "tolerance": tolerance}
    query = validate_fields(CompareQuery, sides | rules)
    async with open_context_for(topology) as context:
        comparison = await compare(context, project or await only_project(context), query)
    if as_json:
        print_json(comparison)
    else:
        print_comparison(comparison)
    if fail_if_worse and comparison.worse:
        return REQUIREMENT_NOT_MET
    if fail_if_worse and comparison.unjudged:
        raise NotFoundError(conclusion(comparison))
    return 0
