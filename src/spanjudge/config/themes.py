"""Settings of the models with which failures are grouped into themes."""

from pathlib import Path
from typing import Self

from pydantic import model_validator

from spanjudge.config.budget import BudgetSpec
from spanjudge.config.validation import NonEmptyText, StrictModel

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"


class EmbeddingSettings(StrictModel):
    provider: NonEmptyText | None = None
    """Without one, the model runs locally."""
    model: NonEmptyText = DEFAULT_MODEL
    """The provider's, or an ONNX model on Hugging Face."""
    folder: Path | None = None
    """Holds the ONNX model, so nothing is fetched."""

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
    provider: NonEmptyText = "openai"
    """One of the topology's providers."""
    model: NonEmptyText
    """The provider's model."""


class ThemeSettings(StrictModel):
    embeddings: EmbeddingSettings = EmbeddingSettings()
    """The embedding model."""
    titles: TitleSettings | None = None
    """An optional model that writes titles."""
    budget: BudgetSpec | None = None
    """By default $1 and 5,000,000 tokens."""

    @property
    def provider_models(self) -> set[tuple[str, str]]:
        """The provider and the name of each model that is not local."""
        return {(x.provider, x.model) for x in (self.embeddings, self.titles) if x and x.provider}
