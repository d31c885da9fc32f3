"""A catalog of the first release is as it was, and its verdicts are not paid for again."""

import asyncio

import yaml

from devtools.snapshot import FOLDER
from spanjudge.catalog import Action, Catalog
from spanjudge.features.backfill.backfill import start_backfill
from tests.harness import Harness
from tests.judging import by_tone, providers
from tests.store.test_snapshots import restore
from tests.stored import SECRET
from tests.traffic import PROJECT, span

# As the stored database was given it. It must not follow later changes to the tests' own catalogs.
CATALOG = """
prompts:
  - name: tone
    provider: local
    model: fake-model
    tags: [live]
    messages: [{role: user, content: "Is this polite? <reply>{{output}}</reply>"}]
evaluators:
  - name: tone
    kind: llm
    prompt: tone
    output: {choices: {polite: 1, rude: 0}, direction: maximize}
attachments:
  - {project: shop, name: tone, evaluator: tone, target: trace}
  - project: shop
    name: sorry
    evaluator: contains
    target: span
    input_mapping: {path_mapping: {text: output}, literal_mapping: {words: sorry}}
alerts:
  - {project: shop, name: stuck, watch: tone, when: paused}
"""


async def check(url, snapshot, provider):
    provider.respond = by_tone
    async with Harness.open(url, providers=providers(provider)) as app:
        app.now = snapshot["now"]
        for _ in range(2):  # Two traces were still waiting for their first verdicts.
            await app.wait(300)
        assert [SECRET in each.text for each in provider.requests] == [False, False]
        provider.requests.clear()

        before, catalog = await app.context.editor.state(), Catalog(**yaml.safe_load(CATALOG))
        for file in ("catalog.yaml", None):
            applied = await app.context.editor.apply(catalog, file=file)
            assert {each.action for each in applied.changes} == {Action.UNCHANGED}
        after = await app.context.editor.state()
        assert all(after.version(key) == before.version(key) for key in after.entries)

        await start_backfill(app.context, PROJECT, "tone", 0, 2**62)
        await app.finish_backfills()
        # A late span makes a run, which must find the stored fingerprint to be its own.
        await app.send(span(1, 99, parent=1))
        await app.wait(300)
        assert (await app.runs("tone"))[-1]["reused"]
        assert await app.scores("tone") == {1: 1, 2: 1, 3: 1, 4: 1}
        assert provider.requests == []


def test_its_catalog_applies_unchanged_and_a_backfill_makes_no_call(request, provider_server):
    asyncio.run(check(*restore(FOLDER / "0001.sqlite.json.gz", request), provider_server))
