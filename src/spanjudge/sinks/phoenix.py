"""Annotations on the spans, traces and sessions of an Arize Phoenix server.

Phoenix is called with `sync=true`, or it would answer 200 and might drop the annotation later.
With that option, one id that Phoenix does not know fails the whole request.
"""

import re
from collections.abc import Sequence
from typing import Any

import httpx

from spanjudge.config.sinks import HttpSinkSettings
from spanjudge.sinks.http import HttpSink, expect_success, headers_of, url_of
from spanjudge.sinks.sink import MessagesRejectedError
from spanjudge.store.columns import to_json
from spanjudge.store.engine.outbox import ERASED, OutboxMessage

_UNKNOWN_IDS = re.compile(r"with IDs (.*) do not exist")
# Phoenix deletes annotations only by filters that cannot name one target.
_WITHDRAWN = {"label": None, "score": None, "explanation": "Withdrawn by spanjudge."}


class PhoenixSink(HttpSink[HttpSinkSettings]):
    batch_size = 100

    async def check(self) -> None:
        await self._post("span", [])

    async def send(self, messages: Sequence[OutboxMessage]) -> None:
        by_kind: dict[str, list[OutboxMessage]] = {}
        for each in messages:
            by_kind.setdefault(each.body["annotation"]["target_type"], []).append(each)
        for kind, own in by_kind.items():
            await self._post(kind, own)

    async def _post(self, kind: str, messages: Sequence[OutboxMessage]) -> None:
        url = url_of(self._settings, f"/v1/{kind}_annotations").copy_set_param("sync", "true")
        entries = [_entry(kind, each.body) for each in messages]
        body = to_json({"data": entries}).encode()
        response = await self.post(url, body, headers_of(self._settings, "application/json"))
        if response.status_code == httpx.codes.NOT_FOUND and "do not exist" in response.text:
            named = _UNKNOWN_IDS.search(response.text)
            unknown = set(named[1].split(", ")) if named else set()
            rejected = [x for x in messages if x.body["annotation"][f"{kind}_id"] in unknown]
            suspects = rejected or (messages if len(messages) == 1 else ())
            # Erasing an annotation whose target Phoenix does not have counts as delivered.
            if not (erasures := [x for x in suspects if x.body["event"] == ERASED]):
                reason = f"Phoenix does not have the {kind}"
                raise MessagesRejectedError(reason, rejected, retryable=True)
            if rest := [x for x in messages if x not in erasures]:
                await self._post(kind, rest)
        else:
            expect_success(response)


def _entry(kind: str, body: dict[str, Any]) -> dict[str, Any]:
    annotation, event = body["annotation"], body["event"]
    kept = {key: annotation[key] for key in (f"{kind}_id", "name", "annotator_kind", "identifier")}
    is_gone = event in ("withdrawn", ERASED)
    result = _WITHDRAWN if is_gone else {key: annotation[key] for key in _WITHDRAWN}
    flags = {event: True} if is_gone or event == "stale" else {}
    return kept | {"result": result, "metadata": annotation["metadata"] | flags}
