import json
import os

import pytest

from spanjudge.cli.doctor import _check_object_store
from spanjudge.config import ConfigError, Topology, load_topology
from spanjudge.store import ObjectStoreError
from spanjudge.store.object_store import ObjectStore
from tests.chaos.proxy import Proxy
from tests.harness import eventually


def store_of(keys):
    topology = Topology(**keys)
    return ObjectStore(topology.spans_url, topology.spans_store)


async def names_in(store, folder):
    return [name async for page in store.names(folder) for name in page]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"spans_url": "s3://key:hunter2@bucket/x"}, "credentials go under spans_store"),
        ({"spans_url": "s3://bucket/x?secret=hunter2"}, "expected s3://bucket/prefix"),
        ({"spans_url": "memory:///"}, "expected s3://bucket/prefix"),
        ({"spans_url": "file://spans"}, "file:///folder"),
        ({"spans_url": "s3://bucket/../x"}, "expected s3://bucket/prefix"),
        ({"spans_store": {"endpoint": "http://me:hunter2@localhost"}}, "with no login in it"),
        ({"spans_store": {"endpoint": "localhost:9000"}}, "expected a URL such as"),
        ({"spans_store": {"secret_access_key": "hunter2"}}, "give both"),
        ({"spans_url": "file:///spans", "spans_store": {"region": "x"}}, "only for a spans_url"),
    ],
)
def test_a_bad_setting_is_named_and_not_quoted(tmp_path, keys, message):
    (path := tmp_path / "topology.yaml").write_text(json.dumps(keys))

    with pytest.raises(ConfigError, match=message) as raised:
        load_topology(path, {})

    assert "hunter2" not in str(raised.value)


async def test_a_folder_is_private_and_loses_what_a_crash_left_half_written(tmp_path):
    store = store_of({"spans_url": f"file://{tmp_path}/my spans"})
    await store.put("a/1", b"one")
    await store.put("a/2", b"two")
    (left := tmp_path / "my spans/a/3#1").touch()
    os.utime(left, (0, 0))

    await store.delete(["a/0", "a/1"])

    assert await names_in(store, "a") == ["a/2"]
    assert not left.exists()
    assert (tmp_path / "my spans").stat().st_mode & 0o077 == 0
    assert (await _check_object_store(store)).advice is None


async def test_doctor_leaves_nothing_in_a_store_that_works(s3, monkeypatch):
    keys = s3.topology("doctor")
    given = keys.pop("spans_store")
    monkeypatch.setenv("AWS_ENDPOINT_URL", given["endpoint"])
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", given["access_key_id"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", given["secret_access_key"])

    assert (await _check_object_store(store := store_of(keys))).advice is None
    assert await names_in(store, "doctor") == []


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"secret_access_key": "wrong"}, "403 Forbidden, SignatureDoesNotMatch"),
        ({"access_key_id": "nobody"}, "403 Forbidden, InvalidAccessKeyId"),
        ({"access_key_id": "reader"}, "403 Forbidden, AccessDenied"),
    ],
)
async def test_doctor_gives_the_cause_of_a_refusal(s3, wrong, cause):
    check = await _check_object_store(store_of(s3.topology("refused", **wrong)))

    assert check.found == f"cannot write to the object store at s3://spans/refused: {cause}"


async def test_reads_fail_at_once_while_the_store_hangs_and_work_when_it_is_back(s3, caplog):
    await store_of(s3.topology("hung")).put("a", b"one")
    async with Proxy(s3.port) as proxy:
        store = store_of(s3.topology("hung", endpoint=proxy.url, timeout=0.3))
        proxy.delay = 60
        with pytest.raises(ObjectStoreError, match=r"no answer in 0\.3 s"):
            await store.get("a")
        proxy.delay = 0
        with pytest.raises(ObjectStoreError):
            store.get("a").send(None)  # It raises before it first waits.

        await eventually(lambda: not store.outage)
        assert await store.get("a") == b"one"
    with pytest.raises(ObjectStoreError, match="Connection refused"):
        await store_of(s3.topology("hung", endpoint=proxy.url)).put("a", b"two")
    assert caplog.text.count("cannot read from the object store") == 1
