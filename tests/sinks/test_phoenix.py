"""Against a real Phoenix, which the first run installs in a virtualenv of its own."""

import asyncio
import os

import httpx
import pytest

from devtools.phoenix import Phoenix, fetch_phoenix
from spanjudge.features.feedback.posting import Feedback, post_feedback
from spanjudge.features.retention.erasing import erase
from spanjudge.features.retention.subjects import find_subject
from tests.harness import eventually
from tests.processes import PROTOBUF
from tests.sending import deliver, destination_status
from tests.traffic import apology, request, span, span_id, trace_id


@pytest.fixture
def phoenix():
    fetch_phoenix()
    with Phoenix() as server:
        yield server


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.skipif(not os.environ.get("WITH_PHOENIX"), reason="opt in with WITH_PHOENIX=1")
async def test_phoenix_gets_late_targets_withdrawals_and_all_that_waited(
    sqlite_app, open_destinations, phoenix
):
    app = sqlite_app
    sending = await open_destinations(app, sinks={"out": {"kind": "phoenix", "url": phoenix.url}})
    await sending.relays[0].sink.check()
    await app.attach(
        apology("span"),
        apology("session", "chat"),
        apology("trace", "ok", filter="error_count == 0"),
    )
    spans = {n: span(n, n, output="sorry", session=f"s{n}") for n in (1, 2)}

    def export(number):
        body = request(spans[number])
        httpx.post(f"{phoenix.url}/v1/traces", content=body, headers=PROTOBUF).raise_for_status()

    def shown(kind, key):
        url = f"{phoenix.url}/v1/projects/default/{kind}_annotations"
        found = httpx.get(url, params={f"{kind}_ids": key}).json()["data"]
        return {each["name"]: each["result"]["score"] for each in found}

    async def until_waiting(count):
        async def is_there():
            app.now += 30
            await deliver(sending)
            return (await destination_status(app)).waiting == count

        await eventually(is_there)

    export(1)
    await app.send(*spans.values())
    await app.wait(300)
    await until_waiting(3)
    assert shown("trace", trace_id(1)) == {"ok": 1}
    assert "Phoenix does not have the" in (await destination_status(app)).last_error

    await asyncio.to_thread(phoenix.stop)
    await app.send(span(1, 9, parent=1, error=True, output=None))
    note = {"name": "note", "identifier": "", "annotator_kind": "HUMAN", "label": "hm"}
    await post_feedback(app.context, [Feedback("span", span_id(1), note)])
    await app.wait(30)
    await deliver(sending)
    assert "is down" in (await destination_status(app)).problem
    await asyncio.to_thread(phoenix.start)
    export(2)
    await until_waiting(0)

    assert shown("trace", trace_id(1)) == {"ok": None}
    assert shown("trace", trace_id(2)) == {"ok": 1}
    assert shown("span", span_id(2)) == {"sorry": 1}
    assert shown("session", "s2") == {"chat": 1}
    assert (
        await destination_status(app)
    ).set_aside == 1  # Phoenix keeps the name `note` for itself.

    await app.send(span(3, 3, session="s3"))  # Phoenix never gets this one.
    await app.wait(300)
    for session in ("s2", "s3"):
        await erase(app.context, await find_subject(app.context, "session", session))
    await until_waiting(0)
    assert (shown("span", span_id(2)), shown("session", "s2")) == ({"sorry": None}, {"chat": None})
    assert (await destination_status(app)).set_aside == 1
