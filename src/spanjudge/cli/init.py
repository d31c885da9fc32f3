"""`init`, which writes the files in `starter/` and their JSON Schemas."""

import json
import os
from contextlib import suppress
from pathlib import Path

from spanjudge.cli.execution import MISCONFIGURED
from spanjudge.cli.schema import MODELS, schema_text
from spanjudge.cli.terminal import warn
from spanjudge.config import ConfigError, YamlDocument

_STARTER = Path(__file__).with_name("starter")
_NEXT_STEPS = """
A catalog judges only the projects that it names: your app's openinference.project.name, or else
its service.name. To start it, in that folder:
  spanjudge serve --config catalog.yaml --topology topology.yaml
Then have your app export OTLP traces to http://127.0.0.1:4318, and open that address."""


def write_starter(folder: Path, project: str) -> int:
    quoted = json.dumps(project, ensure_ascii=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for kind in MODELS:
            text = (_STARTER / f"{kind}.yaml").read_text("utf-8")
            _write_if_absent(folder / f"{kind}.yaml", text.replace("support-bot", quoted))
            _write_if_absent(folder / f"{kind}.schema.json", schema_text(kind))
    except OSError as error:
        warn(f"{error.filename or folder}: {error.strerror}", "error")
        return MISCONFIGURED
    print(_NEXT_STEPS)
    return 0


def note_unread_topology() -> None:
    """For a server that was given no topology, in a folder where someone has edited one."""
    path = Path("topology.yaml")
    if not os.path.isfile(path):  # noqa: PTH113 Path.is_file raises in a folder that is closed.
        return
    with suppress(ConfigError):
        if YamlDocument.read(path).data == YamlDocument.read(_STARTER / path).data:
            return
    warn(f"{path} is not read unless you give --topology {path}", "note")


def _write_if_absent(path: Path, text: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
        print(f"Wrote {path}")
    except FileExistsError:
        print(f"Kept {path}, which is already there")
