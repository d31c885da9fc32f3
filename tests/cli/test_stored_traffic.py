import json

import pytest

from tests.commands import invoke
from tests.fake_provider import error
from tests.judging import KEY, judge, judged, prompt, providers
from tests.processes import write_yaml
from tests.traffic import apology, request, span, span_id, trace_id


@pytest.fixture
def topology(tmp_path, provider_server, monkeypatch):
    path = write_yaml(tmp_path, {"providers": providers(provider_server)})
    monkeypatch.setenv("SPANJUDGE_TOPOLOGY", str(path))


@pytest.fixture
def catalog(tmp_path):
    entries = {"prompts": [prompt()], "evaluators": [judge()], "attachments": [judged()]}
    return write_yaml(tmp_path, entries)


@pytest.mark.usefixtures("topology")
def test_a_judge_is_previewed_applied_backfilled_and_explained(serve, catalog, provider_server):
    server = serve(apology("span", sampling_rate=0))
    server.send(request(span(1, 1, output="Hello \x1b[31m"), span(2, 2, output=None)))

    previewed = invoke("preview", catalog).stdout
    assert "Parameter 'output' has a value in 50%" in previewed
    assert "Is this polite? <reply>Hello \\x1b[31m</reply>" in previewed
    assert "label: polite" in previewed
    assert "so it gets $10 and 10,000 calls a day" in invoke("apply", catalog).stdout
    assert "stored before the attachment was saved" in invoke("explain", trace_id(1)).stdout

    estimated = invoke("backfill", "tone", "--since=2020-01-01", "--dry-run")
    assert "about 2 matching spans and 1 evaluations" in estimated.stdout
    assert len(provider_server.requests) == 1
    done = invoke("backfill", "shop/tone", "--since=2020-01-01")
    assert "is done: 1 skipped, 1 succeeded" in done.stdout
    assert "done" in invoke("backfill", "tone").stdout
    assert "scored: false 0" in invoke("backfill", "sorry", "--id", span_id(1)).stdout

    explained = json.loads(invoke("explain", span_id(1), "--json").stdout)
    assert [each["counts"] for each in explained["attachments"]] == [{"succeeded": 1}] * 2
    assert "$10 and 10,000 calls a day" in invoke("status").stdout


@pytest.mark.usefixtures("topology")
def test_preview_is_short_and_names_a_rate_that_fits_and_a_slip_in_the_project(serve, tmp_path):
    def catalog(**keys):
        entries = {"prompts": [prompt()], "evaluators": [judge()], "attachments": [judged(**keys)]}
        return write_yaml(tmp_path, entries)

    serve().send(request(span(1, 1), span(2, 2)))

    ample = invoke("preview", catalog(), "--no-evaluate").stdout
    assert (ample.count("parameters:"), ample.count("prompt, as user:")) == (2, 1)
    assert "would fit" not in ample

    day = json.loads(invoke("preview", catalog(), "--limit=0", "--json").stdout)["per_day"]
    tight = catalog(budget={"calls_per_day": round(day["evaluations"] * 0.258)})
    assert "a sampling_rate of 0.25 would fit" in invoke("preview", tight, "--limit=0").stdout

    for command in ("preview", "apply"):
        assert "did you mean 'shop'?" in invoke(command, catalog(project="shopp")).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["explain", trace_id(9)], 1, "removed it\nnote: this command looked in SQLite at"),
        (["preview", "sory"], 2, "did you mean 'sorry'?"),
        (["backfill", "sorry", "--since=yesterday"], 2, "--since: expected how long ago"),
        (["backfill", "sorry", "--since=1h", "--until=2h"], 2, "since must be before until"),
    ],
)
def test_a_mistake_is_named(tmp_path, arguments, status, cause):
    invoke("apply", write_yaml(tmp_path, {"attachments": [apology("span")]}))

    result = invoke(*arguments)

    assert (result.returncode, cause in result.stderr) == (status, True), result.stderr


@pytest.mark.usefixtures("topology")
def test_eval_ends_on_a_wrong_key_and_says_why(tmp_path, catalog, provider_server):
    provider_server.respond = lambda _: error(401, f"Bad key {KEY}")
    (tmp_path / "spans.pb").write_bytes(request(span(1, 1)))

    result = invoke("eval", catalog, tmp_path / "spans.pb")

    assert (result.returncode, result.stdout) == (1, "")
    assert "shop/tone is paused" in result.stderr
    assert KEY not in result.stderr


@pytest.mark.usefixtures("topology")
def test_doctor_checks_each_part_and_says_how_to_mend_it(
    catalog, provider_server, kafka, create_topic
):
    invoke("apply", catalog)
    env = {"SPANJUDGE_KAFKA_BROKERS": kafka.brokers, "SPANJUDGE_KAFKA_TOPIC": create_topic(2)}

    healthy = invoke("doctor", env=env)
    provider_server.models = error(401)
    ill = invoke("doctor", env=env | {"SPANJUDGE_KAFKA_TOPIC": "absent"})

    assert healthy.returncode == 0, healthy.stdout
    for part in ("database", "broker", "lag", "provider local", "python sandbox", "typescript"):
        assert f"ok   {part}" in healthy.stdout
    assert ill.returncode == 1
    assert "FAIL provider local" in ill.stdout
    assert "match the Collector's traces.topic" in ill.stdout
    assert not provider_server.requests
