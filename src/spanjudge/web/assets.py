"""Serves the stylesheets and scripts under a digest of their content, so browsers cache them."""

import hashlib
from functools import cache
from pathlib import Path

from fastapi import Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

_FOLDER = Path(__file__).parent / "static"


@cache
def _digest() -> str:
    files = sorted(path for path in _FOLDER.rglob("*") if path.is_file())
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


def static_url(name: str) -> str:
    """The digest is a folder, not a query, so that the imports of a module carry it too."""
    return f"/static/{_digest()}/{name}"


class Assets(StaticFiles):
    def __init__(self) -> None:
        super().__init__(directory=_FOLDER)

    async def get_response(self, path: str, scope: Scope) -> Response:
        digest, *name = Path(path).parts or [""]
        response = await super().get_response("/".join(name), scope)
        # During an upgrade, a page may name the files of another replica.
        keep = "public, max-age=31536000, immutable" if digest == _digest() else "no-store"
        response.headers["Cache-Control"] = keep
        return response
