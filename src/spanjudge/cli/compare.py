"""Prints a comparison as a table."""

from spanjudge.cli.terminal import print_lines, print_table
from spanjudge.features.compare.comparison import ComparedSeries, Comparison
from spanjudge.features.compare.wording import conclusion, difference_text, interval_text, side_text


def print_comparison(comparison: Comparison) -> None:
    print_lines(
        f"{letter}: {comparison.by} {side.value}, {side.traces:,} traces in the range "
        f"{side.since:%Y-%m-%d %H:%M} to {side.until:%Y-%m-%d %H:%M} UTC"
        for letter, side in (("A", comparison.a), ("B", comparison.b))
    )
    print()
    headings = ("Series", "A", "B", "B minus A", "95% interval", "Verdict")
    print_table(headings, list(map(_row, comparison.data)), "There is nothing to compare.")
    print_lines(["", *comparison.notes, conclusion(comparison)])


def _row(each: ComparedSeries) -> tuple[str, ...]:
    name = f"{each.name} (feedback)" if each.is_feedback else each.name
    sides = (side_text(side, each.unit) for side in (each.a, each.b))
    return name, *sides, difference_text(each), interval_text(each), each.verdict
