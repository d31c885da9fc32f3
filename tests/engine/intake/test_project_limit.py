from spanjudge.features.dead_letters.letters import replay_letter
from spanjudge.features.status.status import read_status
from tests.traffic import PROJECT, apology, span


async def admitted(app):
    status = await read_status(app.context)
    return {each.name for each in status.projects}, status.dead_letters


async def test_a_configured_project_is_admitted_when_pods_have_used_up_the_limit(app):
    app.configure(
        limits={"projects": 2},
        projects={"tuned": {"metadata_keys": ["plan"]}},
        project_aliases={"gateway": "joined"},
    )
    await app.attach(apology("span"))
    for project in ("pod-1", "pod-2", "pod-3", PROJECT, "tuned", "gateway", "pod-4"):
        await app.send(span(1, 1), project=project)
    await app.settle()

    assert await admitted(app) == ({"pod-1", "pod-2", PROJECT, "tuned", "joined"}, 2)
    assert await app.scores() == {1: 0}


async def test_only_the_project_of_an_attachments_traces_is_not_counted(sqlite_app):
    app = sqlite_app
    app.configure(limits={"projects": 2})
    await app.attach(apology("span", tracing=True))
    for project in (PROJECT, "judge:pod:1", "judge:pod:2", f"judge:{PROJECT}:made-up"):
        await app.send(span(1, 1), project=project)
    await app.settle()

    assert await admitted(app) == ({PROJECT, "judge:pod:1", f"judge:{PROJECT}:sorry"}, 2)


async def test_a_refused_project_can_be_replayed_once_it_has_an_attachment(sqlite_app):
    app = sqlite_app
    app.configure(limits={"projects": 1})
    await app.send(span(1, 1), project="pod-1")
    await app.send(span(1, 1))
    await app.attach(apology("span"))
    await replay_letter(app.context, app.processors.intake, 1)
    assert await admitted(app) == ({"pod-1", PROJECT}, 0)
