"""The manual is true: its YAML loads, its commands parse or run, and its routes and links exist."""

import asyncio
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml
from markdown_it import MarkdownIt

from spanjudge.catalog import Catalog
from spanjudge.cli.app import app
from spanjudge.config import Topology, load_topology
from spanjudge.engine.intake.intake import Intake
from spanjudge.runtime.context import open_context
from spanjudge.sources.files import store_files
from tests.clients import client_for
from tests.commands import invoke
from tests.processes import write_yaml
from tests.schemas import schema_errors

ROOT = Path(__file__).parents[2]
PAGES = {
    path: MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
RECORDING = sorted((ROOT / "tests/corpus/openinference-openai").glob("*.pb"))
CLI = typer.main.get_command(app)

ATTACHMENT = {"project": "p", "name": "a", "evaluator": "contains", "target": "trace"}
KAFKA = {"SPANJUDGE_KAFKA_BROKERS": "localhost:9092"}
KAFKA |= {"SPANJUDGE_KAFKA_USERNAME": "user", "SPANJUDGE_KAFKA_PASSWORD": "password"}
ABBREVIATIONS = {"P": "/v1/projects/p", "A": "/v1/projects/p/attachments/a", "D": "/v1/datasets/d"}
NOT_OUR_ROUTES = re.compile(r"/v1(/projects/{project})?$|/v1/logs|/(var|etc|dev|proc|tmp)/")


def blocks(language, pages=PAGES):
    fences = [(page, each) for page in pages for each in PAGES[page] if each.type == "fence"]
    return [(page, each.content) for page, each in fences if each.info == language]


def inline(*kinds):
    spans = [(page, x) for page in PAGES for each in PAGES[page] for x in each.children or ()]
    return [(page, each) for page, each in spans if each.type in kinds]


def command_lines(pages=PAGES):
    """The arguments of each `spanjudge` line, up to any redirection."""
    for _, block in blocks("sh", pages):
        for line in re.findall(r"(?m)(?:^|[/ ])spanjudge ([a-z-](?:'[^'\n]*'|[^|>&\n])*)", block):
            yield shlex.split(line, comments=True)


def command_named(words):
    command = CLI
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        command, words = command.commands[words[0]], words[1:]
    return command, words


@pytest.mark.parametrize(
    "block", [pytest.param(block, id=page.stem) for page, block in blocks("yaml")]
)
def test_yaml_is_a_catalog_a_topology_or_part_of_an_attachment(block, tmp_path):
    data = yaml.safe_load(re.sub(r"/etc/[\w/.]+", __file__, block))
    if data.keys() <= Topology.model_fields.keys():
        has_token = re.search("OAUTHBEARER|AWS_MSK_IAM", block)  # Then it takes no password.
        load_topology(write_yaml(tmp_path, data), {} if has_token else KAFKA)
        assert schema_errors("topology", data) == []
        return
    if "attachments" in data:
        result = invoke("apply", write_yaml(tmp_path, data), "--dry-run")
        assert (result.returncode, "warning" in result.stderr) == (0, False), result.stderr
    if not data.keys() <= Catalog.model_fields.keys():
        data = {"attachments": [ATTACHMENT | data]}
    Catalog.model_validate(data)
    assert schema_errors("catalog", data) == []


@pytest.mark.parametrize("words", list(command_lines()), ids=" ".join)
def test_a_command_line_parses(words):
    command, arguments = command_named(words)
    assert command.make_context("spanjudge", arguments).args == []


def test_the_commands_and_options_in_the_prose_exist():
    named = [x.content for _, x in inline("code_inline") if x.content.startswith("spanjudge ")]
    assert named
    for line in named:
        command, arguments = command_named(line.split()[1:])
        options = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        assert set(re.findall(r"--[a-z-]+", " ".join(arguments))) <= options | {"--help"}, line


def test_a_newcomers_commands_run_in_order(tmp_path, monkeypatch, provider_server):
    topology = write_yaml(tmp_path, {"project_aliases": {"fernwick-support": "support-bot"}})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", provider_server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    guides = [ROOT / f"docs/how-to/{x}.md" for x in ("judges", "budgets", "access")]
    (_, recipe), *_ = blocks("yaml", guides)

    def add_the_judge():
        catalog = yaml.safe_load(Path("catalog.yaml").read_text())
        for key, entries in yaml.safe_load(recipe).items():
            catalog[key] = [*(catalog.get(key) or []), *entries]
        Path("catalog.yaml").write_text(yaml.safe_dump(catalog))

    async def store_traffic():
        async with open_context(load_topology(topology)) as context:
            async for _ in store_files(Intake(context), RECORDING):
                pass

    asyncio.run(store_traffic())
    for words in command_lines([ROOT / "README.md", *guides]):
        if words[0] not in ("serve", "demo"):
            result = invoke(*words, *(["--no-wait"] if words[0] == "backfill" else []))
            assert result.returncode == 0, (words, result.stderr)
        if words[0] == "init":
            add_the_judge()
    [preview] = provider_server.requests
    assert "Unused items may be returned" in preview.text


def test_the_instrumented_app_gives_what_faithfulness_reads(serve):
    [(_, script)] = blocks("python", [ROOT / "docs/how-to/instrument.md"])
    server = serve()
    env = {"OTEL_SERVICE_NAME": "app", "OTEL_EXPORTER_OTLP_ENDPOINT": server.url}
    env |= {"OTEL_EXPORTER_OTLP_TIMEOUT": "60", "NO_PROXY": "127.0.0.1"}

    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | env)

    payload = server.get(f"/v1/projects/app/traces/{printed.decode().strip()}").json()["payload"]
    assert [payload[key] for key in ("session_id", "input", "context", "output")] == [
        "chat-1",
        "Can I send it back?",
        "Returns are accepted for 30 days.",
        "Yes, within 30 days.",
    ]


def routes():
    for page, code in inline("code_inline"):
        found = re.fullmatch(r"(?:[A-Z]+ )?([PAD]?)(/[^\s?]*)(\?\S*)?", code.content)
        if found and not NOT_OUR_ROUTES.match(found[2]):
            yield page.name, ABBREVIATIONS.get(found[1], "") + re.sub(r"{\w+}", "1", found[2])
    for page, block in blocks("sh"):
        for path in re.findall(r":(?:4318}?|8000)(/[^\s?'\"]+)", block):
            yield page.name, path


async def test_every_route_exists(sqlite_app):
    async with client_for(sqlite_app) as client:

        async def exists(path):  # No route has this method, so one that exists answers 405.
            return (await client.options(path)).status_code != 404

        assert not await exists("/v1/projects/p/nothing")
        assert len(named := set(routes())) > 50
        assert [(page, path) for page, path in sorted(named) if not await exists(path)] == []


def anchors(page):
    tokens = PAGES[page]
    titles = (tokens[i + 1].content for i, x in enumerate(tokens) if x.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_resolves_and_the_readme_lists_every_page():
    dead, listed = [], set()
    for page, link in inline("link_open", "image"):
        address = link.attrs.get("href") or link.attrs["src"]
        if "://" in address:
            continue
        name, _, anchor = address.partition("#")
        target = (page.parent / name).resolve() if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            dead.append((page.name, address))
        if page.name == "README.md":
            listed.add(target)
    assert dead == []
    assert PAGES.keys() - listed <= {ROOT / "README.md"}
