"""The generated reference agrees with the code."""

import pytest
import typer

from devtools import reference
from spanjudge.config import StrictModel
from spanjudge.config.topology import VARIABLES


def test_the_pages_are_up_to_date():
    outdated = [x.name for x, text in reference.pages().items() if x.read_text("utf-8") != text]
    assert outdated == [], "run `python -m devtools.reference`"


def test_every_variable_is_listed():
    page = (reference.FOLDER / "topology.md").read_text("utf-8")
    assert [name for name in VARIABLES if f"`${name}`" not in page] == []


def test_a_nested_key_needs_a_description():
    class Inner(StrictModel):
        size: int = 1

    class Outer(StrictModel):
        inner: dict[str, Inner] = {}
        """By name."""

    with pytest.raises(reference.NoDescriptionError, match=r"Inner\.size"):
        list(reference.KeysPage("catalog", {}).blocks(Outer))


def test_an_option_needs_a_description():
    app = typer.Typer()

    @app.command()
    def run(size: int = 1):
        """Run."""

    with pytest.raises(reference.NoDescriptionError, match="--size"):
        list(reference.command_blocks(typer.main.get_group(app)))
