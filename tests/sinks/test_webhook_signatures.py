"""Signatures, as the Standard Webhooks library sees them."""

import base64
from contextlib import aclosing

import pytest
import standardwebhooks

from spanjudge.config import Topology
from spanjudge.sinks.sink import SinkUnavailableError
from spanjudge.sinks.webhook import Webhook
from spanjudge.store.engine.outbox import OutboxMessage
from tests.commands import invoke
from tests.processes import write_yaml

SECRET = "whsec_" + base64.b64encode(bytes(range(200, 232))).decode()
PLAIN = "correct horse battery"


async def send(receiver, secret):
    topology = Topology(webhooks={"pager": {"url": receiver.url, "secret": secret}})
    async with aclosing(Webhook(topology.webhooks["pager"], topology)) as webhook:
        await webhook.send(
            [OutboxMessage(1, "alert", 0, {"id": "a1", "link": "/", "summary": "né"})]
        )
    return receiver.taken[-1]


@pytest.mark.parametrize(("ours", "theirs"), [(SECRET, SECRET), (PLAIN, PLAIN.encode())])
async def test_the_library_verifies_a_whsec_secret_and_a_plain_one_as_bytes(receiver, ours, theirs):
    _, headers, body = await send(receiver, ours)
    assert standardwebhooks.Webhook(theirs).verify(body, headers)["summary"] == "né"


@pytest.mark.parametrize("secret", ["whsec_", "whsec_abcde", "whsec_né"])
async def test_a_whsec_secret_that_is_not_base64_is_named_and_nothing_is_sent(receiver, secret):
    with pytest.raises(SinkUnavailableError, match="the rest is not base64"):
        await send(receiver, secret)
    assert not receiver.taken


def test_doctor_names_a_secret_that_the_libraries_do_not_take(receiver, tmp_path):
    secrets = {"good": SECRET, "plain": PLAIN, "broken": "whsec_abcde"}
    webhooks = {name: {"url": receiver.url, "secret": each} for name, each in secrets.items()}

    said = invoke("doctor", "--topology", write_yaml(tmp_path, {"webhooks": webhooks})).stdout

    for line in ("ok   webhook good", "note webhook plain", "FAIL webhook broken"):
        assert line in said
    assert not receiver.taken
