"""The command `compare`."""

from typing import Annotated

import typer

from spanjudge.cli.commands import open_context_for
from spanjudge.cli.commands.options import AsJson, TopologyFile


async def compare(
    a: Annotated[
        str,
        typer.Argument(
            metavar="A", help="The baseline: a value or, by time, a range as in 2d..1d."
        ),
    ],
    b: Annotated[str, typer.Argument(metavar="B", help="What is compared with it.")],
    project: Annotated[str, typer.Option(metavar="P", help="The project.")],
    by: Annotated[
        str,
        typer.Option(
            metavar="DIMENSION",
            help="version, model, service, environment, user, metadata.KEY or time.",
        ),
    ] = "version",
    since: Annotated[
        str | None,
        typer.Option(
            metavar="T",
            help="How long ago, such as 6h, or a time.  [default: 7d before the latest trace]",
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="T", help="Written as --since is.  [default: now]")
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="DIMENSION:VALUE", help="Narrow both sides. May be repeated."),
    ] = None,
    maximize: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Higher is better in this series. May be repeated."),
    ] = None,
    minimize: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Lower is better in this series. May be repeated."),
    ] = None,
    tolerance: Annotated[
        float,
        typer.Option(metavar="SHARE", help="How far latency or cost may rise and not be worse."),
    ] = 0.1,
    fail_if_worse: Annotated[
        bool, typer.Option("--fail-if-worse", help="Exit with 3 if B is worse in any series.")
    ] = False,
    as_json: AsJson = False,
    topology: TopologyFile = None,
) -> int:
    """Compare two releases, models or times in every score."""
    from spanjudge.cli.arguments import validate_fields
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
        try:
            comparison = await compare(context, project, query)
        except NotFoundError as error:  # Often, the server has another database.
            raise NotFoundError(f"{error}. This read {context.database.name}") from None
    if as_json:
        print_json(comparison)
    else:
        print_comparison(comparison)
    if fail_if_worse and comparison.worse:
        return REQUIREMENT_NOT_MET
    if fail_if_worse and comparison.unjudged:
        raise NotFoundError(conclusion(comparison))
    return 0
