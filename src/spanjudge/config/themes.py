"""Settings of the models with which failures are grouped into themes."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import StringConstraints, model_validator

from spanjudge.config.budget import BudgetSpec
from spanjudge.config.validation import StrictModel

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class EmbeddingSettings(StrictModel):
    provider: _Name | None = None
    """The provider that has the model. Without one, the model runs in this process."""
    model: _Name = DEFAULT_MODEL
    """The provider's model, or else an ONNX model on Hugging Face."""
    folder: Path | None = None
    """A folder that has the ONNX model, so that nothing is fetched."""

    @model_validator(mode="after")
    def _names_one_model(self) -> Self:
        has_model = "model" in self.model_fields_set
        if self.folder and (self.provider or has_model):
            raise ValueError("give a folder or a model, not both")
        if self.provider and not has_model:
            raise ValueError("name the provider's model, such as text-embedding-3-small")
        if not self.provider and self.model.count("/") != 1:
            raise ValueError(f"name the model's provider, or a model such as {DEFAULT_MODEL}")
        return self


class TitleSettings(StrictModel):
    provider: _Name = "openai"
    model: _Name


class ThemeSettings(StrictModel):
    embeddings: EmbeddingSettings = EmbeddingSettings()
    titles: TitleSettings | None = None
    """The model that writes titles. Without one, they are the themes' own words."""
    budget: BudgetSpec | None = None
    """The limit on calls to providers. By default it is $1 and 5,000,000 tokens a day."""

    @property
    def provider_models(self) -> set[tuple[str, str]]:
        """The provider and the name of each model that is not local."""
        return {(x.provider, x.model) for x in (self.embeddings, self.titles) if x and x.provider}
