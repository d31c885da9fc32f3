"""The model of a dataset's entry: which evaluators score its experiments. It has no examples."""

from collections import Counter
from typing import Annotated

from pydantic import Field, field_validator

from spanjudge.catalog.models.fields import InputMappingSpec, Masking, Name, OutputSpec, Owner
from spanjudge.config import StrictModel

Version = Annotated[int, Field(ge=1, lt=2**31)]


class BindingSpec(StrictModel):
    """An evaluator bound to a dataset, as an attachment binds one to a project."""

    name: Name
    """The score's name."""
    evaluator: Name
    """A built-in or saved evaluator."""
    input_mapping: InputMappingSpec = InputMappingSpec()
    """The evaluator's input."""
    output: OutputSpec | None = None
    """Overrides keys of the evaluator's output."""
    mask: Masking = None
    """For a judge, by default the masks of the examples' projects."""
    prompt_version: Version | None = None
    """By default, the one that the judge follows."""
    criterion: Name | None = None
    """The only criterion to record."""


class DatasetSpec(StrictModel):
    """A dataset's evaluators. The dataset is created, with no examples, if it is new."""

    name: Name
    """The dataset, which is created if new."""
    project: Owner = None
    evaluators: list[BindingSpec] = []
    """Its evaluators."""

    @field_validator("evaluators")
    @classmethod
    def _have_own_names(cls, bindings: list[BindingSpec]) -> list[BindingSpec]:
        if twice := [name for name, n in Counter(x.name for x in bindings).items() if n > 1]:
            raise ValueError(f"two evaluators are named '{twice[0]}'")
        return bindings
