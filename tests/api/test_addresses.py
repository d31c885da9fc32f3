import re
from urllib.parse import quote

import httpx

from spanjudge.web import create_site
from spanjudge.web.urls import api_url
from tests.clients import client_for
from tests.traffic import span, span_id, trace_id

ROUTE_LIKE = ["org/sessions/42", "org/traces", "traces", "annotations", "a/explain/b", "x/series"]
ROUTE_LIKE += ["org/attachments/x/runs", "org/traces.csv", "org/span_annotations", "/", "a//b/"]
ODD = [".", "..", "a/../b", "~2F", "%2F", "?a=#b", "two\nlines", "end\n", "é"]


async def test_a_session_of_any_id_is_read_and_explained(sqlite_app):
    ids = ROUTE_LIKE + ODD
    await sqlite_app.send(*(span(n, n, session=each) for n, each in enumerate(ids, 1)))
    async with client_for(sqlite_app) as client:
        for route in ("sessions", "explain"):
            base = f"/v1/projects/shop/{route}"
            addresses = [(x, api_url("projects", "shop", route, x)) for x in ids]
            addresses += [(x, f"{base}/{quote(x, safe='')}") for x in ROUTE_LIKE]
            addresses += [(x, f"{base}/{x}") for x in ROUTE_LIKE]  # As a proxy may decode it.
            for each, address in [*addresses, (".", f"{base}/%2E")]:
                assert (await client.get(address)).json().get("id") == each, address


async def test_a_project_of_any_name_reaches_its_own_routes(sqlite_app):
    names = ["team/bot", "a/sessions/b", "a/sessions", "a/attachments", "a/explain", ".", "~2F"]
    async with client_for(sqlite_app) as client:
        for number, name in enumerate(names, 1):
            await sqlite_app.send(span(number, number, session="a/b"), project=name)
            bases = [api_url("projects", name)]
            bases += [f"/v1/projects/{quote(name, safe='')}"] * ("/" in name)
            bases += [f"/v1/projects/{name}"] * (name == "team/bot")
            for base in bases:
                listed = (await client.get(f"{base}/traces")).json()["data"]
                assert [each["id"] for each in listed] == [trace_id(number)], base
                assert (await client.get(f"{base}/explain/a%2Fb")).json()["project"] == name


async def test_a_link_escapes_only_the_names_that_its_route_unescapes(sqlite_app):
    paths = create_site(sqlite_app.processors).openapi()["paths"]
    takes_any_text = re.compile(
        r"(?<=^/v1/projects/){project}|(?<=/sessions/|./explain/|.../users/){\w+}"
    )
    for path in (each for each in paths if each.startswith("/v1/")):
        parts = re.sub(r"{\w+}", "a~2F", path).split("/")[2:]
        assert api_url(*parts) == re.sub(r"{\w+}", "a~2F", takes_any_text.sub("a~7E2F", path))


async def test_each_route_of_our_own_refuses_a_parameter_that_it_does_not_know(sqlite_app):
    site = create_site(sqlite_app.processors)
    lenient = re.compile(r"/v1/(traces|logs)$|.*_annotations$|/(?!v1/)")
    transport = httpx.ASGITransport(site)
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        routes = [
            (method, re.sub(r"{\w+}", "1", path))
            for path, methods in site.openapi()["paths"].items()
            for method in methods
            if not lenient.match(path)
        ]
        assert len(routes) > 60
        for method, path in routes:
            reply = await client.request(method, f"{path}?zzz=1")
            assert reply.status_code == 422, (method, path)
            assert reply.json()["detail"].startswith("zzz: unknown parameter; "), (method, path)


async def test_a_refusal_suggests_the_parameter_and_spares_phoenix_and_otlp(sqlite_app):
    async with client_for(sqlite_app) as client:
        for address, detail in [
            ("/v1/projects/shop/traces?lable=x", "lable: unknown parameter; did you mean 'label'?"),
            ("/v1/projects/shop/traces?label=x&label=y", "label: may be given only once"),
            ("/v1/status?project=shop", "project: unknown parameter; this route takes none"),
        ]:
            assert (await client.get(address)).json() == {"detail": detail}
        for reply in [
            await client.post("/v1/span_annotations?sync=true", json={"data": []}),
            await client.get(f"/v1/projects/shop/span_annotations?span_ids={span_id(1)}&limit=9"),
            await client.post("/v1/traces?tenant=a", json={}),
            await client.get("/healthz?nonce=1"),
        ]:
            assert reply.status_code == 200, reply.url
