"""Finds the local model's files in a folder or the hub's cache, or fetches them from the hub."""

import asyncio
import io
import os
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from spanjudge.config.themes import DEFAULT_MODEL, EmbeddingSettings
from spanjudge.features.insights.themes.results import (
    ModelPendingError,
    Progress,
    ThemesUnavailableError,
)

_TOKENIZER = "tokenizer.json"
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_REVISIONS = {DEFAULT_MODEL: "751bff37182d3f1213fa05d7196b954e230abad9"}
_HUB_TIMEOUT_SECONDS = 5
_PENDING_AFTER_SECONDS = 2
_RETRY_AFTER_SECONDS = 30
_POLL_SECONDS = 0.1


class ModelPaths(NamedTuple):
    tokenizer: Path
    weights: Path


class ModelFiles:
    def __init__(self, settings: EmbeddingSettings) -> None:
        self._settings = settings
        self._download: _Download | None = None

    def find(self) -> ModelPaths | None:
        """Returns None if they are yet to be fetched. Raises ThemesUnavailableError."""
        if folder := self._settings.folder:
            if paths := _in_folder(folder.expanduser()):
                return paths
            raise ThemesUnavailableError(
                f"The folder {folder} needs the files {_TOKENIZER} and {_WEIGHTS[0]}. "
                "Put them there, or correct themes.embeddings.folder."
            )
        model = self._settings.model
        cached = _hub().try_to_load_from_cache(model, _TOKENIZER, revision=_REVISIONS.get(model))
        return _in_folder(Path(cached).parent) if isinstance(cached, str) else None

    async def get(self, progress: Progress | None) -> ModelPaths:
        """Without `progress`, it soon raises ModelPendingError, and the download goes on."""
        if paths := await asyncio.to_thread(self.find):
            return paths
        if not self._download or time.monotonic() > self._download.retry_at:
            self._download = _Download(self._settings.model)
            self._download.start()
        download, shown = self._download, None
        deadline = time.monotonic() + _PENDING_AFTER_SECONDS
        is_running = True
        while is_running:
            await asyncio.sleep(_POLL_SECONDS)
            is_running = download.is_alive()
            if progress and shown != download.state:
                progress(shown := download.state)
            elif is_running and not progress and time.monotonic() > deadline:
                raise ModelPendingError(download.state)
        if paths := await asyncio.to_thread(self.find):
            return paths
        raise ThemesUnavailableError(
            f"The model {download.model} could not be fetched from Hugging Face "
            f"({download.problem}). Let this machine reach the hub, or put the model in a folder "
            "and name that in the topology as themes.embeddings.folder."
        )


class _Download(threading.Thread):
    """A daemon thread, so that a slow download does not keep the process from stopping."""

    def __init__(self, model: str) -> None:
        super().__init__(name="spanjudge-model-download", daemon=True)
        self.model = model
        self.state = f"Fetching the model {model}, which is needed only once"
        self.problem = "its files are incomplete"
        self.retry_at = float("inf")

    def run(self) -> None:
        try:
            self._fetch()
        except Exception as error:  # Its text may have a proxy's address, with a password.
            status = getattr(getattr(error, "response", None), "status_code", None)
            self.problem = f"HTTP {status}" if status else type(error).__name__
        self.retry_at = time.monotonic() + _RETRY_AFTER_SECONDS

    def _fetch(self) -> None:
        hub, revision, download = _hub(), _REVISIONS.get(self.model), self
        # A download retries for minutes, while this fails at once if the hub is out of reach.
        url = hub.hf_hub_url(self.model, _WEIGHTS[0], revision=revision)
        size = hub.get_hf_file_metadata(url, timeout=_HUB_TIMEOUT_SECONDS).size
        opening = self.state

        class Bar(hub.utils.tqdm):  # type: ignore[misc, name-defined]
            def __init__(self, **options: Any) -> None:
                super().__init__(**options | {"disable": False, "file": io.StringIO()})

            def display(self, *_: Any, **__: Any) -> None:
                if size:
                    download.state = (
                        f"{opening}: {self.n * 10 // size * 10}% of {size / 1e6:.0f} MB"
                    )

        for name in (_TOKENIZER, _WEIGHTS[0]):
            hub.hf_hub_download(self.model, name, revision=revision, tqdm_class=Bar)


def _in_folder(folder: Path) -> ModelPaths | None:
    weights = next((folder / each for each in _WEIGHTS if (folder / each).is_file()), None)
    tokenizer = folder / _TOKENIZER
    return ModelPaths(tokenizer, weights) if weights and tokenizer.is_file() else None


def _hub() -> Any:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # It is read on import.
    import huggingface_hub

    return huggingface_hub
