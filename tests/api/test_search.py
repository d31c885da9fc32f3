import csv
import io
import json
import random
from datetime import UTC, datetime

import pytest

from spanjudge.catalog import InvalidCatalogError
from spanjudge.features.search import search
from spanjudge.features.search.search import SearchCriteria
from spanjudge.selection import FilterError
from spanjudge.store.engine import targets
from tests.clients import client_for
from tests.traffic import PROJECT, START_NS, apology, span, span_id, trace_id

SHOP = f"/v1/projects/{PROJECT}"
DAY = 86_400


@pytest.fixture
async def api(sqlite_app):
    async with client_for(sqlite_app) as opened:
        yield opened


def at(trace):
    return datetime.fromtimestamp(START_NS // 10**9 + trace, UTC).isoformat()


async def found(app, kind="trace", **criteria):
    results = await search.Search(app.context, PROJECT, kind, SearchCriteria(**criteria)).page(
        "", 100
    )
    return [int(each.id, 16) if kind == "trace" else each.id for each in results.data]


async def test_a_search_takes_a_filter_a_range_and_annotation_values(app):
    on_spans = apology("span", "on-span", filter="span_kind == 'LLM'")
    trial = apology("trace", "trial", text="input", shadow=True)
    await app.attach(apology("trace"), on_spans, apology("session", "whole"), trial)
    await app.send(span(1, 1, output="sorry", session="a"), span(2, 2, error=True, session="b"))
    await app.send(span(3, 3, session="a"), span(3, 4, 3, kind="LLM", output="sorry"))
    await app.send(span(4, 5, output="sorry", session="b"), span(0xAF, 6))
    await app.send(span(0, 1, trace_id=(2).to_bytes(16), session="a"), project="other")
    await app.wait(300)

    assert await found(app) == [0xAF, 4, 3, 2, 1]
    assert await found(app, filter="error_count > 0") == [2]
    assert await found(app, since=at(2), until=at(4)) == [3, 2]
    assert await found(app, annotation="sorry", label="true") == [4, 1]
    assert await found(app, annotation="sorry", max_score=0) == [0xAF, 3, 2]
    assert await found(app, annotation="on-span") == [3]
    assert await found(app, min_score=1) == [4, 3, 1]
    assert await found(app, label="false") == [0xAF, 3, 2]
    assert await found(app, annotation="trial", label="false") == [0xAF, 4, 3, 2, 1]
    assert await found(app, filter="annotations['sorry'].score == 1", since=at(2)) == [4]
    assert await found(app, "session") == ["b", "a"]
    assert await found(app, "session", since=at(2)) == ["b"]
    assert await found(app, "session", annotation="whole", label="true") == ["b"]
    assert await found(app, "session", filter="error_count == 0") == ["a"]


async def test_bounded_searches_go_on_from_each_other_with_no_gap_or_repeat(app, monkeypatch):
    for name, value in {"MAX_TRACES": 6, "_TRACES_PER_STATEMENT": 4, "_READ_AT_ONCE": 3}.items():
        monkeypatch.setattr(search, name, value)
    seeded = random.Random(5)
    errors = {number: seeded.random() < 0.3 for number in range(1, 31)}
    starts = {number: START_NS + number // 5 for number in errors}
    await app.send(*(span(n, n, error=errors[n], start_time_unix_nano=starts[n]) for n in errors))
    searching = search.Search(
        app.context, PROJECT, "trace", SearchCriteria(filter="error_count > 0")
    )

    for limit in (1, 100):
        pages = [await searching.page("", limit)]
        while pages[-1].next_cursor:
            pages.append(await searching.page(pages[-1].next_cursor, limit))
        ids = [int(each.id, 16) for page in pages for each in page.data]
        assert sorted(ids) == [number for number in errors if errors[number]]
        assert sum(page.scanned for page in pages) == len(errors)
        assert all(page.scanned <= 8 and len(page.data) <= limit for page in pages)


async def test_a_search_tells_evaluators_from_people_and_takes_a_label_in_any_case(app, client):
    await app.attach(apology("trace"))
    await app.send(span(1, 1, output="sorry"), span(2, 2), span(3, 3))
    await app.wait(10)
    said = [(1, "sorry", "false"), (2, "sorry", "True"), (3, "mood", "Übel (.*)"), (2, "mood", "x")]
    posted = [{"trace_id": trace_id(n), "name": x, "result": {"label": y}} for n, x, y in said]
    await client.post("/v1/trace_annotations", json={"data": posted})

    assert await found(app, annotation="sorry", label="TRUE") == [2, 1]
    assert await found(app, annotation="sorry", label="true", annotator="evaluator") == [1]
    assert await found(app, annotation="sorry", label="true", annotator="human") == [2]
    assert await found(app, label="üBEL (.*)") == [3]
    assert await found(app, label="ü.*") == await found(app, label="übel") == []
    assert await found(app, label="ü\0") == await found(app, label="\0") == []
    assert await found(app, filter="annotations['sorry'].label == 'TRUE'") == [2]


async def test_a_search_reads_the_annotations_of_spans_and_turns(sqlite_app):
    app = sqlite_app
    await app.attach(apology("span", "x"), apology("trace", "whole"))
    await app.send(span(1, 1, session="a"), span(1, 2, 1, output="sorry"))
    await app.send(span(2, 1, session="b", output="sorry"), span(3, 1, session="c"), span(3, 2, 1))
    await app.wait(10)

    on_a_span = "any(s.annotations['x'].label == 'true' for s in spans)"
    assert await found(app, filter=on_a_span) == [2, 1]
    assert await found(app, filter="root.annotations['x'].score == 0") == [3, 1]
    assert await found(app, filter="root.parent_span.evals['x'] is None") == [3, 2, 1]
    assert await found(app, "session", filter=on_a_span) == ["b", "a"]
    on_a_turn = "any(t.annotations['whole'].score == 1 for t in traces)"
    assert await found(app, "session", filter=on_a_turn) == ["b"]
    with pytest.raises(FilterError, match=r"write root.annotations\['name'\].label"):
        await found(app, filter="root.annotations is None")
    with pytest.raises(InvalidCatalogError, match="outside a search"):
        await app.attach(apology("trace", filter=on_a_span))


async def test_a_count_adds_up_to_what_the_search_finds(app, client, monkeypatch):
    await app.attach(apology("trace"))
    texts = {n: "sorry" if n % 3 else "fine" for n in range(1, 13)}
    await app.send(*(span(n, n, output=x, session=f"s{n // 2}") for n, x in texts.items()))
    await app.wait(10)

    async def totals(kind, **query):
        counted, cursor = [], ""
        while cursor is not None:
            reply = await client.get(f"{SHOP}/{kind}s.count", params=query | {"cursor": cursor})
            counted.append(reply.json()["total"])
            cursor = reply.json()["next_cursor"]
        return counted

    assert await totals("trace") == [12]
    monkeypatch.setattr(search, "MAX_COUNTED", 4)
    monkeypatch.setattr(search, "MAX_TRACES", 4)
    assert await totals("trace") == [4, 4, 4]
    assert await totals("trace", label="true") == [2, 3, 3]
    assert await totals("trace", since=at(3), until=at(9)) == [4, 2]
    assert sum(await totals("trace", filter="'sorry' in output")) == 8
    assert sum(await totals("session")) == 7
    assert sum(await totals("session", filter="num_traces == 2")) == 5


async def test_each_line_of_a_shared_cell_is_about_one_annotation(sqlite_app, api):
    await sqlite_app.send(span(1, 1))
    results = [{"label": "up"}, {"explanation": "slow,\r\nand wrong"}, {"label": "down"}]
    results[2]["explanation"] = "rude"
    for number, result in enumerate(results):
        said = {"trace_id": trace_id(1), "name": "x", "identifier": str(number), "result": result}
        await api.post("/v1/trace_annotations", json={"data": [said]})

    exported = (await api.get(f"{SHOP}/traces.csv")).content.decode("utf-8-sig")
    (row,) = csv.DictReader(io.StringIO(exported, newline=""))
    lines = (row[f"x (human).{key}"].split("\n") for key in ("label", "explanation"))
    expected = [("up", "\N{EN DASH}"), ("\N{EN DASH}", "slow, and wrong"), ("down", "rude")]
    assert list(zip(*lines, strict=True)) == expected
    assert row["x (human).score"] == ""


async def test_a_bad_search_is_refused_with_its_cause(api):
    for query, cause in [
        ("filter=latencyms>1", "did you mean 'latency_ms'"),
        ("since=soon", "since: expected how long ago"),
        ("since=1h&until=2h", "since must be before until"),
        ("min_score=nan", "min_score"),
        ("cursor=1", "cursor"),
    ]:
        reply = await api.get(f"{SHOP}/traces?{query}")
        assert (reply.status_code, cause in reply.json()["detail"]) == (422, True), reply.text
    assert (await api.get(f"{SHOP}/traces.csv?filter=(")).status_code == 422
    blank = await api.get(f"{SHOP}/sessions?filter=&since=&label=&min_score=&cursor=")
    assert blank.json()["data"] == []


async def test_an_export_has_every_match_whole_and_no_formula(sqlite_app, api):
    await sqlite_app.attach(apology("trace"))
    texts = ["=1+1", " @SUM(A1)", "-2", "\t+x", 'say "sorry",\né', "x" * 5000]
    await sqlite_app.send(*(span(n, n, output=texts[n % 6]) for n in range(1, 121)))
    await sqlite_app.wait(10)
    said = {"trace_id": trace_id(120), "name": "=name", "result": {"label": "+1", "score": -1}}
    await api.post("/v1/trace_annotations", json={"data": [said]})

    exported = await api.get(f"{SHOP}/traces.csv")
    rows = list(csv.DictReader(io.StringIO(exported.content.decode("utf-8-sig"), newline="")))
    assert len(rows) == 120
    assert {row["output"] for row in rows} == {f"'{x}" for x in texts[:4]} | set(texts[4:])
    assert (rows[0]["'=name (human).label"], rows[0]["'=name (human).score"]) == ("'+1", "-1.0")
    assert sum(row["sorry.label"] == "true" for row in rows) == 20

    lines = (await api.get(f"{SHOP}/traces.jsonl?annotation=sorry&label=false")).text.splitlines()
    assert len(lines) == 100
    assert {json.loads(line)["output"] for line in lines} == set(texts) - {texts[4]}


async def test_any_id_is_found_and_read_and_scores_outlive_spans(sqlite_app, api):
    project, session = "team/bot", "a/b c"
    await sqlite_app.attach(apology("span", project=project))
    await sqlite_app.send(span(0xA, 2, output="sorry", session=session), project=project)
    await sqlite_app.wait(10)
    base = "/v1/projects/team%2Fbot"

    async def kinds(text):
        hits = (await api.get("/v1/search", params={"q": text})).json().get("data", [])
        return [(hit["project"], hit["type"]) for hit in hits]

    assert await kinds(f" 0x{trace_id(0xA).upper()}\n") == [(project, "trace")]
    assert await kinds(span_id(2)) == [(project, "span")]
    assert await kinds(f"{session} ") == [(project, "session")]
    assert await kinds("nothing") == []
    assert (await api.get(f"{base}/sessions/a%2Fb c")).json()["payload"]["output"] == "sorry"
    assert (await api.get(f"{base}/traces/{span_id(2)}")).status_code == 404

    for days in (8, 30):  # The spans go, and then the runs.
        sqlite_app.now += days * DAY
        await sqlite_app.processors.sweeper.step()
        trace = (await api.get(f"{base}/traces/{trace_id(0xA)}")).json()
        assert (trace["expired"], trace["payload"]) == (True, None)
        assert [each["score"] for each in trace["annotations"]] == [1]
        assert await kinds(trace_id(0xA)) == [(project, "trace")]
        filtered = (await api.get(f"{base}/traces?filter=error_count == 0")).json()
        assert (filtered["data"], filtered["undecided"]) == ([], 1)
        page = await api.get("/search", params={"q": trace_id(0xA)}, follow_redirects=True)
        assert "spans of this trace have expired" in page.text
        assert "Its scores remain" in page.text


async def test_a_session_that_is_too_long_says_so_and_is_not_taken_for_its_first_turns(
    sqlite_app, api, monkeypatch
):
    monkeypatch.setattr(targets, "MAX_TURNS", 2)
    await sqlite_app.send(*(span(n, n, session="long" if n < 4 else "short") for n in range(1, 6)))

    listed = (await api.get(f"{SHOP}/sessions")).json()["data"]
    assert [(x["id"], x["too_long"]) for x in listed] == [("short", False), ("long", True)]
    assert "Only 3 of its turns" in (await api.get(f"/projects/{PROJECT}/sessions/long")).text
    filtered = (await api.get(f"{SHOP}/sessions?filter=error_count == 0")).json()
    assert ([x["id"] for x in filtered["data"]], filtered["undecided"]) == (["short"], 1)
    chosen = {"dataset": "chats", "ids": ["long", "short"]}
    added = (await api.post("/v1/datasets/from_traffic", json=chosen)).json()
    assert (added["added"], added["left_out"]) == (1, 1)
