import asyncio
import fcntl
import logging
from threading import Event

import pytest

from spanjudge.evals import OutageError, SetupError
from spanjudge.evals.code import Sandboxes
from spanjudge.evals.code.runtimes import built_interpreter


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)
    return tmp_path / "spanjudge" / "sandboxes"


async def test_a_finished_build_is_not_repeated(sandboxes):
    await sandboxes.prepare("python")
    steps = []
    await Sandboxes().prepare("python", steps.append)
    assert steps == []


async def test_a_cache_that_others_can_write_to_is_not_used(sandboxes, cache):
    cache.mkdir(parents=True)
    cache.chmod(0o777)
    with pytest.raises(SetupError, match="other users can write to it"):
        await sandboxes.check("python")


async def test_a_cache_that_cannot_be_made_is_named(sandboxes, cache):
    cache.parent.touch()
    with pytest.raises(SetupError, match=f"cannot be kept in {cache}.*XDG_CACHE_HOME"):
        await sandboxes.prepare("python")


async def test_closing_ends_a_build_and_leaves_nothing_that_looks_built(cache, new_processes):
    async with Sandboxes() as sandboxes:
        steps = asyncio.Queue()
        building = asyncio.create_task(sandboxes.prepare("python", steps.put_nowait))
        assert "1 of 2" in await steps.get()
    with pytest.raises(OutageError):
        await building
    assert not new_processes()
    assert not list(cache.glob("*.cwasm"))
    assert cache.stat().st_mode & 0o777 == 0o700


async def test_a_build_by_another_process_is_waited_for_and_used(sandboxes, request):
    built = built_interpreter(Event())
    cache = request.getfixturevalue("cache")
    cache.mkdir(mode=0o700, parents=True)
    steps = asyncio.Queue()
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        preparing = asyncio.create_task(sandboxes.prepare("python", steps.put_nowait))
        assert "Waiting for another process" in await steps.get()
        (cache / built.name).symlink_to(built)
    await preparing
    await sandboxes.check("python")
    assert steps.empty()


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_a_damaged_build_is_replaced_despite_a_killed_builders_leavings(
    sandboxes, monkeypatch, tmp_path, caplog
):
    caplog.set_level(logging.INFO)
    await sandboxes.prepare("python")
    name = built_interpreter(Event()).name
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path)
    cache = tmp_path / "sandboxes"
    cache.mkdir(mode=0o700)
    (cache / "scratch").mkdir()
    (cache / "scratch" / "index.wasm").write_text("half")
    (cache / name).write_text("damaged")
    await sandboxes.check("python")
    assert sorted(each.name for each in cache.iterdir()) == ["lock", name]
    assert "Built the Python sandbox" in caplog.text
