import asyncio
import json

from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions

from tests.harness import eventually
from tests.processes import write_yaml
from tests.sending import deliver, destination_status, say
from tests.traffic import apology, span, span_id, trace_id


def logs_to_file(folder, path):
    http = {"http": {"endpoint": "${env:OTLP_HTTP_ADDRESS}"}}
    pipelines = {"logs": {"receivers": ["otlp"], "exporters": ["file"]}}
    config = {
        "receivers": {"otlp": {"protocols": http}},
        "exporters": {"file": {"path": str(path), "append": True, "flush_interval": "50ms"}},
        "service": {"pipelines": pipelines},
    }
    return write_yaml(folder, config)


def events_in(path):
    return [
        record | {each["key"]: next(iter(each["value"].values())) for each in record["attributes"]}
        for line in path.read_text().split("\n")[:-1]
        for resource in json.loads(line)["resourceLogs"]
        for scope in resource["scopeLogs"]
        for record in scope["logRecords"]
    ]


async def test_the_collector_gets_evaluation_events_and_catches_up(
    sqlite_app, open_destinations, start_collector, tmp_path
):
    app, path = sqlite_app, tmp_path / "logs.json"
    collector = await asyncio.to_thread(start_collector, logs_to_file(tmp_path, path))
    sending = await open_destinations(
        app, sinks={"out": {"kind": "otlp", "url": collector.http_endpoint}}
    )
    await sending.relays[0].sink.check()
    await app.attach(apology("span", filter="trace.error_count == 0"))
    await app.send(span(1, 2, output="sorry"))
    await app.wait(10)
    await deliver(sending)

    await asyncio.to_thread(collector.stop)
    await say(app, "down", explanation="né\0")
    await app.send(span(1, 3, parent=2, error=True))
    await app.wait(10)
    await deliver(sending)
    assert "is down, with 2 waiting" in (await destination_status(app)).problem
    await asyncio.to_thread(collector.start)
    app.now += 30
    await deliver(sending)

    await eventually(lambda: len(events_in(path)) == 3)
    verdict, feedback, withdrawal = events_in(path)
    assert (
        verdict.items()
        >= {
            "eventName": "gen_ai.evaluation.result",
            "traceId": trace_id(1),
            "spanId": span_id(2),
            conventions.GEN_AI_EVALUATION_NAME: "sorry",
            conventions.GEN_AI_EVALUATION_SCORE_VALUE: 1,
            conventions.GEN_AI_EVALUATION_SCORE_LABEL: "true",
        }.items()
    )
    assert feedback[conventions.GEN_AI_EVALUATION_EXPLANATION] == "né\0"
    assert conventions.GEN_AI_EVALUATION_SCORE_VALUE not in feedback
    assert withdrawal["eventName"] == "spanjudge.evaluation.withdrawn"
    assert withdrawal["spanjudge.annotation.key"] == verdict["spanjudge.annotation.key"]
