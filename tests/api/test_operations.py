from prometheus_client.parser import text_string_to_metric_families

from devtools.ports import free_port
from tests.clients import client_for
from tests.harness import Harness
from tests.traffic import apology, span, span_id

SORRY = "/v1/projects/shop/attachments/sorry"


async def metrics(client):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families((await client.get("/metrics")).text)
        for sample in family.samples
    }


async def test_the_funnel_the_runs_and_the_metrics_tell_one_story(app, client):
    await app.attach(apology("span", filter="span_kind == 'LLM'"))
    await app.send(span(1, 1), span(1, 2, 1, kind="LLM"), span(1, 3, 1, kind="LLM", output=None))
    assert (await metrics(client))["spanjudge_open_runs", "sorry", "shop"] == 2
    await app.settle()

    funnel = (await client.get(f"{SORRY}/funnel")).json()
    (reason,) = funnel.pop("reasons")["skipped"]
    assert funnel == {
        "seen": 3,
        "sampled_out": 0,
        "filtered_out": 1,
        "pending": 0,
        "succeeded": 1,
        "skipped": 1,
        "failed": 0,
    }
    (run,) = (await client.get(f"{SORRY}/runs?status=skipped")).json()["data"]
    assert (run["span_id"], run["reason"]) == (span_id(3), reason)
    samples = await metrics(client)
    assert samples["spanjudge_spans_total", "shop"] == 3
    assert samples["spanjudge_targets", "sorry", "shop", "succeeded"] == 1
    assert (await client.get("/v1/status")).json()["projects"][0]["span_count"] == 3


async def test_runs_and_dead_letters_are_paged(app, client):
    await app.attach(apology("span"))
    await app.send(*(span(n, n) for n in (1, 2, 3)))
    for number in (4, 5, 6):
        await app.send(span(number, number, trace_id=b"short"))

    for path in (f"{SORRY}/runs", "/v1/dead_letters"):
        first = (await client.get(path, params={"limit": 2, "cursor": ""})).json()
        last = (await client.get(path, params={"limit": 2, "cursor": first["next_cursor"]})).json()
        assert len({each["id"] for each in first["data"] + last["data"]}) == 3
        assert last["next_cursor"] is None


async def test_an_unknown_attachment_has_no_funnel(client):
    response = await client.get(f"{SORRY}/funnel")

    assert response.status_code == 404
    assert response.json()["detail"] == "project 'shop' has no attachment 'sorry'"


async def test_with_no_database_it_is_alive_but_not_ready_and_keeps_the_address_to_itself():
    port = free_port()
    async with client_for(Harness(f"postgresql://127.0.0.1:{port}/absent")) as client:
        assert (await client.get("/healthz")).status_code == 200
        assert (await metrics(client))["spanjudge_database_up",] == 0
        for path in ("/readyz", "/v1/projects"):
            response = await client.get(path)
            assert response.status_code == 503
            assert str(port) not in response.text


async def test_the_openapi_document_has_the_routes_of_the_roles_that_run(sqlite_url):
    async def paths(*roles):
        async with client_for(Harness(sqlite_url, roles=roles)) as client:
            return set((await client.get("/openapi.json")).json()["paths"])

    probes = await paths("runner")
    assert probes == {"/healthz", "/readyz", "/metrics"}
    assert await paths("intake") == probes | {"/v1/traces", "/v1/logs"}
    assert await paths("web") > {"/v1/span_annotations", "/v1/projects/{project}/annotations"}


async def test_the_openapi_document_describes_the_fields_of_answers(sqlite_url):
    async with client_for(Harness(sqlite_url)) as client:
        schemas = (await client.get("/openapi.json")).json()["components"]["schemas"]
    report = schemas["DriverReport"]["properties"]
    assert report["rule"]["description"] == "What counts as a failure, and why."
    assert report["drivers"]["description"] == "The best first."  # It is inherited.
    assert "description" not in report["name"]
    assert "95% interval" in schemas["Estimate"]["properties"]["high"]["description"]


async def test_the_openapi_document_describes_every_route(sqlite_url):
    async with client_for(Harness(sqlite_url)) as client:
        paths = (await client.get("/openapi.json")).json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path.startswith("/v1")]
    assert len(routes) > 100
    assert [(x, path) for x, path in routes if not paths[path][x].get("description")] == []
