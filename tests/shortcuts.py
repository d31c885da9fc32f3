"""Leaves out work that each test would repeat, and that none of them is about."""

import ssl
import warnings
from functools import cached_property, partial

import pytest
from fastapi._compat import v2
from pydantic import TypeAdapter
from sqlalchemy.util import LRUCache

from spanjudge.store import sqlite
from spanjudge.store.transaction import ENGINE_OPTIONS


class _AdapterMadeOnUse:
    """FastAPI makes one for each parameter of each route, and a test calls only a few routes."""

    def __init__(self, *arguments, **options):
        self._make = partial(TypeAdapter, *arguments, **options)

    @cached_property
    def _adapter(self):
        with warnings.catch_warnings(action="ignore"):  # As FastAPI does.
            return self._make()

    def __getattr__(self, name):
        return getattr(self._adapter, name)


class _SharedStatements(LRUCache):
    """Each test has new engines, and SQLAlchemy would compile each statement again for each."""

    def get(self, key, default=None):
        return super().get((key[0].name, *key[1:]), default)

    def __setitem__(self, key, compiled):
        super().__setitem__((key[0].name, *key[1:]), compiled)


@pytest.fixture(scope="session", autouse=True)
def shortcuts():
    """They hold for the tests' own process. A server that a test starts has none of them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(v2, "TypeAdapter", _AdapterMadeOnUse)
        patch.setattr(sqlite, "_PRAGMAS", f"{sqlite._PRAGMAS} PRAGMA synchronous = OFF;")
        statements = {"compiled_cache": _SharedStatements(2000)}
        patch.setitem(ENGINE_OPTIONS, "execution_options", statements)
        yield


@pytest.fixture(autouse=True)
def authorities_read_on_demand(request, monkeypatch):
    """Each HTTP client would parse the whole bundle. Tests that install packages need that."""
    folder = ssl.get_default_verify_paths().capath
    if folder and "end_to_end" not in request.path.parts:
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        monkeypatch.setenv("SSL_CERT_DIR", folder)
