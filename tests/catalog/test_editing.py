import asyncio

import pytest

from spanjudge.catalog import Catalog, InvalidCatalogError, dump_catalog, read_catalog
from spanjudge.evals import TEMPLATES
from spanjudge.store import catalog
from spanjudge.store.catalog import EntryKey
from tests.judging import judge, judged, prompt
from tests.traffic import apology

TONE = EntryKey("prompt", "", "tone")


@pytest.fixture
def editor(app):
    app.configure(providers={"local": {"base_url": "http://127.0.0.1:9/v1"}})
    return app.context.editor


def whole(**prompt_keys):
    prompts = [prompt(**{"tags": ["live"]} | prompt_keys)]
    return Catalog(prompts=prompts, evaluators=[judge(tag="live")], attachments=[judged()])


def actions(applied):
    return {x.kind: str(x.action) for x in applied.changes if x.action != "unchanged"}


async def test_an_edit_adds_a_version_and_rewrites_none(app, editor):
    for content in ("A {{output}}", "B {{output}}", "B {{output}}", "A {{output}}"):
        await editor.apply(Catalog(prompts=[prompt(content)]))

    async with app.database.read() as tx:
        history = await catalog.history(tx, TONE)
    said = [(x.version, x.definition["messages"][0]["content"][0]) for x in history]
    assert said == [(3, "A"), (2, "B"), (1, "A")]


@pytest.mark.parametrize(
    "key", [TONE, EntryKey("tag", "tone", "live"), EntryKey("evaluator", "", "tone")]
)
async def test_what_is_in_use_cannot_be_removed(editor, key):
    await editor.apply(whole())

    with pytest.raises(InvalidCatalogError, match="would stop working"):
        await editor.remove(key)


async def test_a_tag_cannot_move_to_a_version_that_its_attachments_cannot_fill(editor):
    await editor.apply(whole())
    await editor.save("prompt", prompt("{{reference}} {{output}}"))

    with pytest.raises(InvalidCatalogError, match=r"'shop/tone' would stop working: .*'reference'"):
        await editor.move_tag("tone", "live", 2)


async def test_only_prune_removes_and_a_dry_run_saves_nothing(editor):
    await editor.apply(whole())
    other = Catalog(attachments=[apology("span")])

    planned = await editor.apply(other, prune=True, dry_run=True)
    await editor.apply(other)
    assert len((await editor.state()).as_catalog().attachments) == 2
    await editor.apply(other, prune=True)

    assert {x.kind for x in planned.changes if x.action == "remove"} == set(actions(planned))
    assert (await editor.state()).as_catalog() == other


async def test_an_empty_file_prunes_nothing(editor):
    with pytest.raises(InvalidCatalogError, match="is empty"):
        await editor.apply(Catalog(), prune=True)


async def test_changes_to_different_keys_at_once_are_both_kept(editor):
    await editor.apply(Catalog(attachments=[apology("span")]))
    key = EntryKey("attachment", "shop", "sorry")

    await asyncio.gather(
        editor.change(key, {"enabled": False}), editor.change(key, {"cohort": "b"})
    )

    (saved,) = (await editor.state()).as_catalog().attachments
    assert (saved.enabled, saved.cohort) == (False, "b")


async def test_a_restart_undoes_no_edit_and_reports_a_conflict(editor):
    async def restart(catalog):
        return actions(await editor.apply(catalog, file="c.yaml", only_edits=True))

    await restart(whole())
    edited = await restart(whole(content="Second {{output}}"))
    await editor.save("prompt", prompt("Third {{output}}"))
    await editor.move_tag("tone", "live", 3)

    assert edited == {"prompt": "update", "tag": "update"}
    assert await restart(whole(content="Second {{output}}")) == {}
    assert await restart(whole(content="Fourth {{output}}")) == {"prompt": "conflict"}
    assert (await editor.state()).tags_of("tone") == {"live": 3}


async def test_an_export_applies_unchanged_and_keeps_a_tag_on_an_older_version(editor, tmp_path):
    await editor.apply(whole(content="Line one\n  {{output}}: no\n"))
    await editor.save("prompt", prompt("Newer {{output}}", parameters={"temperature": 0}))
    yes_no = {"choices": {"yes": [1, "It is"], "no": 0}}
    await editor.save("evaluator", judge(name="other", output=yes_no))
    before = (await editor.state()).as_catalog()
    (tmp_path / "c.yaml").write_text(dump_catalog(before))
    exported = read_catalog(tmp_path / "c.yaml").catalog

    assert actions(await editor.apply(exported)) == {}
    await editor.apply(Catalog(attachments=[]), prune=True)
    await editor.apply(exported)
    assert (await editor.state()).as_catalog() == before
    assert [each.tags for each in before.prompts] == [["live"], []]


async def test_every_template_attaches_with_no_mapping(sqlite_app):
    evaluators = [{"name": name, "template": name, "model": "gpt-6-luna"} for name in TEMPLATES]
    attachments = [
        judged(target, name=f"{name}-{target}", evaluator=name)
        for name, template in TEMPLATES.items()
        for target in template.targets
    ]

    applied = await sqlite_app.apply(evaluators=evaluators, attachments=attachments)

    assert len(applied.changes) == 2 * len(TEMPLATES) + len(attachments)
    assert not applied.warnings


@pytest.mark.parametrize("migrated_url", ["postgres"], indirect=True)
async def test_a_process_never_sees_half_of_an_edit(app, editor, monkeypatch):
    read = catalog.current

    async def read_with_an_edit_between(tx, kind):
        if kind == "attachment":
            monkeypatch.setattr(catalog, "current", read)
            await editor.apply(whole())
        return await read(tx, kind)

    monkeypatch.setattr(catalog, "current", read_with_an_edit_between)
    async with app.database.read() as tx:
        snapshot = await app.context.catalog.current(tx)

    assert [each.spec.name for each in snapshot.by_id.values()] == ["tone"]
