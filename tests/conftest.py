import gc
import logging
import os
import shutil
import uuid
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.harness", "tests.services")

from devtools import tools  # noqa: E402
from tests.harness import Harness, migrate_in_a_thread  # noqa: E402

pytest_plugins = [
    "tests.browser",
    "tests.clients",
    "tests.fake_provider",
    "tests.fake_cloud",
    "tests.judging",
    "tests.processes",
    "tests.sending",
    "tests.services",
    "tests.shortcuts",
]

_SERVER_FIXTURES = {
    "postgres",
    "kafka",
    "s3",
    "start_collector",
    "local_model",
    "embedding_model",
    "browser",
}
_SLOW_TO_START = ("kafka", "browser", "local_model", "s3")

# No test may download a model. The hub's client reads these once, when it is imported.
os.environ |= {"HF_HUB_CACHE": str(tools.hub_cache_dir()), "HF_HUB_OFFLINE": "1"}


def _is_postgres(parameter):
    """It may also be the path of a stored database, such as `0001.postgres.json.gz`."""
    return isinstance(parameter, str | Path) and "postgres" in Path(parameter).name.split(".")


def pytest_collection_finish():
    """By default, collecting garbage takes a quarter of the tests' CPU time."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks as slow each test that starts a real server or the browser, and orders the tests."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        on_postgres = any(_is_postgres(each) for each in parameters)
        if on_postgres or _SERVER_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        item.add_marker(pytest.mark.xdist_group(_group_of(item)))
    # Workers take groups in this order. The short ones come last, so that all end together.
    items.sort(key=lambda x: (not _started_once(x), not x.get_closest_marker("slow")))


def _started_once(item):
    return next((name for name in _SLOW_TO_START if name in item.fixturenames), None)


def _group_of(item):
    """One worker runs a group, so only that one starts its server or its module's fixtures."""
    name = _started_once(item)
    if name == "kafka":  # These mostly wait, and would take too long for one worker.
        return "kafka-sources" if item.path.parent.name == "sources" else name
    speed = "slow" if item.get_closest_marker("slow") else "quick"
    return name or f"{item.path.parent.name}-{item.path.stem}-{speed}"


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """No test may reach the developer's own database, brokers or model providers."""
    providers = ("OPENAI_", "AZURE_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "AWS_")
    for name in list(os.environ):
        if name.startswith(("SPANJUDGE_", "OTEL_", *providers)) and name != "SPANJUDGE_TOOLS_DIR":
            monkeypatch.delenv(name)
    monkeypatch.setenv("SPANJUDGE_DATA_DIR", str(tmp_path / "data"))


@pytest.fixture(autouse=True)
def default_log_level():
    """A command that ran in this process may have set another, which would hide records."""
    logging.getLogger("spanjudge").setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def patient_dashboards(monkeypatch):
    """Whether a page has its traffic must not depend on how busy the machine is."""
    monkeypatch.setattr("spanjudge.features.traffic_metrics.reports._PATIENCE_SECONDS", 60)


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'test.db'}"


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    path = tmp_path_factory.mktemp("migrated") / "template.db"
    migrate_in_a_thread(f"sqlite:///{path}")
    return path


@pytest.fixture(scope="session")
def migrated_postgres(postgres):
    migrate_in_a_thread(postgres.create_database("migrated"))
    return "migrated"


@pytest.fixture(params=["sqlite", "postgres"])
def migrated_url(request, tmp_path):
    """A copy of a database that has its tables, which is quicker than making them."""
    if request.param == "sqlite":
        yield f"sqlite:///{shutil.copy(request.getfixturevalue('migrated_sqlite'), tmp_path)}"
        return
    postgres, name = request.getfixturevalue("postgres"), f"test_{uuid.uuid4().hex}"
    yield postgres.create_database(name, request.getfixturevalue("migrated_postgres"))
    postgres.start()  # A test of an outage may have failed halfway.
    postgres.drop_database(name)


@pytest.fixture
async def app(migrated_url):
    """The engine on each database, with a clock that moves only when the test says."""
    async with Harness.open(migrated_url) as harness:
        yield harness


@pytest.fixture(params=["in_a_task", "in_place"])
async def app_on_each_path(request, migrated_url):
    """As `app`, with `contains` called in each of the runner's two ways."""
    async with Harness.open(migrated_url, path=request.param) as harness:
        yield harness
        if harness.in_place:
            assert harness.contains.awaited_calls == 0, "the runner did not call it in place"


@pytest.fixture
async def sqlite_app(migrated_sqlite, tmp_path):
    """As `app`, for a test in which the kind of database plays no part."""
    async with Harness.open(f"sqlite:///{shutil.copy(migrated_sqlite, tmp_path)}") as harness:
        yield harness
