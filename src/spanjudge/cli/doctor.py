"""`doctor`: does each part that this topology names work, and if not, what would mend it?"""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

from spanjudge.catalog import CatalogSnapshot
from spanjudge.cli.logs import start_logging
from spanjudge.cli.running import FAILED
from spanjudge.cli.terminal import printable
from spanjudge.config import KafkaSettings, load_topology
from spanjudge.evals import EvaluationError, OutageError
from spanjudge.evals.code import Language
from spanjudge.features.status.status import SystemStatus, read_status
from spanjudge.runtime.context import Context, prepare_database
from spanjudge.sinks import DownError, RefusedError, sink_named
from spanjudge.sinks.webhook import Webhook
from spanjudge.store import Database, DatabaseRefusedError, DatabaseUnavailableError

_PATIENCE_SECONDS = 15
_BEHIND_SECONDS = 60
_LANGUAGES: tuple[Language, ...] = ("python", "typescript")


class DoctorCheck(NamedTuple):
    part: str
    found: str
    advice: str | None = None
    """Given if something is amiss."""
    is_fault: bool = True


async def doctor(topology: Path | None) -> int:
    settings = load_topology(topology)
    start_logging(settings, logging.ERROR)
    database, healthy = Database(settings.database), True
    try:
        async with aclosing(Context(database, settings)) as context:
            async for check in _checks(context):
                mark = "ok" if check.advice is None else "FAIL" if check.is_fault else "note"
                print(printable(f"{mark:<5}{check.part}: {check.found}"), flush=True)
                if check.advice:
                    print(printable(f"     {check.advice}"), flush=True)
                healthy &= mark != "FAIL"
    finally:
        await database.close()
    return 0 if healthy else FAILED


async def _checks(context: Context) -> AsyncIterator[DoctorCheck]:
    catalog, status = CatalogSnapshot(), None
    try:
        await prepare_database(context.database)
        async with context.database.read() as tx:
            catalog = await context.catalog.current(tx)
        status = await read_status(context)
        yield DoctorCheck("database", f"{context.database.name} is up to date")
    except DatabaseUnavailableError as error:
        yield DoctorCheck("database", str(error), "Start it, or correct SPANJUDGE_DATABASE_URL.")
    except DatabaseRefusedError as error:
        advice = "Check the user, password and name in SPANJUDGE_DATABASE_URL, and its rights."
        yield DoctorCheck("database", str(error), advice)
    if context.topology.kafka:
        async for check in _kafka(context.topology.kafka):
            yield check
    for check in _flow(status) if status else ():
        yield check
    async for check in _sinks(context):
        yield check
    for name in context.topology.webhooks:
        yield await _webhook(context, name)
    in_use = {(x.resolved.provider, x.resolved.model) for x in catalog.by_id.values() if x.judge}
    for name in sorted({*context.backends.providers, *(name or "" for name, _ in in_use)}):
        models = {model or "" for own, model in in_use if own == name}
        yield await _provider(context, name, models)
        # After that check, whose list of models may bring dates that the installed one lacks.
        for warning in filter(
            None, map(context.backends.provider(name).shutdown_warning, sorted(models))
        ):
            advice = "Give the prompts that use it a current model, or their judges will pause."
            yield DoctorCheck(f"provider {name}", warning, advice, is_fault=False)
    for language in _LANGUAGES:
        yield await _sandbox(context, language)


async def _kafka(settings: KafkaSettings) -> AsyncIterator[DoctorCheck]:
    from spanjudge.sources.kafka import connection as kafka  # Faust is slow to import.
    from spanjudge.sources.kafka.reader import TopicReader
    from spanjudge.sources.kafka.topic_checks import check_topic

    try:
        connection = kafka.KafkaConnection(settings)
        async with asyncio.timeout(_PATIENCE_SECONDS * 2):
            await connection.check()
            async with connection.consumer(group_id=settings.group) as offsets:
                reader = TopicReader(connection, offsets)
                await reader.group_offset(0)  # Also fetches the topic's partitions.
                ends = await reader.end_offsets()
                lag = sum([end - await reader.group_offset(key) for key, end in ends.items()])
    except (kafka.KafkaRefusedError, kafka.KafkaUnavailableError, *kafka.FAILURES) as error:
        said = str(connection.explain(error) if isinstance(error, kafka.FAILURES) else error)
        if "has no topic" in said:
            advice = "Create it, or make SPANJUDGE_KAFKA_TOPIC match the Collector's traces.topic."
            yield DoctorCheck("topic", said, advice)
        elif "refused the connection" in said:
            advice = "Check kafka.sasl and kafka.tls, and the user's rights to the topic and group."
            yield DoctorCheck("broker", said, advice)
        else:
            yield DoctorCheck("broker", said, "Start it, or correct SPANJUDGE_KAFKA_BROKERS.")
        return
    yield DoctorCheck("broker", f"{connection.name} lets us in")
    found = f"{settings.topic} has {len(ends)} partitions"
    if any(ends.values()):
        yield DoctorCheck("topic", found)
    else:
        advice = "Point a Collector's Kafka exporter at it, as topologies/collector.yaml does."
        yield DoctorCheck("topic", f"{found} and has never had a record", advice, is_fault=False)
    for each in await check_topic(connection, os.environ):
        yield DoctorCheck("topic", *each)
    yield DoctorCheck("lag", f"group {settings.group} has {lag:,} records to read")


async def _sinks(context: Context) -> AsyncIterator[DoctorCheck]:
    for name in context.topology.sinks:
        try:
            async with aclosing(sink_named(name, context.topology)) as sink:
                await sink.check()
            yield DoctorCheck(f"sink {name}", "it answers")
        except (DownError, RefusedError) as error:
            yield DoctorCheck(f"sink {name}", str(error), f"Start it, or correct sinks.{name}.")


async def _webhook(context: Context, name: str) -> DoctorCheck:
    """Nothing is sent, since a message would wake someone."""
    part, topology = f"webhook {name}", context.topology
    async with aclosing(Webhook(topology.webhooks[name], topology)) as webhook:
        try:
            await webhook.check()
        except DownError as error:
            return DoctorCheck(part, str(error), f"Correct webhooks.{name}, or its variable.")
    if webhook.has_plain_secret:
        found = "its secret is plain text, which Standard Webhooks libraries do not take"
        return DoctorCheck(
            part, found, "To use one, give both sides whsec_ and then base64.", False
        )
    return DoctorCheck(part, "it is set up; nothing was sent")


def _flow(status: SystemStatus) -> Iterator[DoctorCheck]:
    for source in status.sources:
        behind = source.seconds_behind
        if behind is None or behind > _BEHIND_SECONDS:
            found = (
                "has not been read to its end yet"
                if behind is None
                else f"is {behind:,.0f} s behind"
            )
            advice = (
                "Start `spanjudge serve`, or more intakes. Its traces are not judged meanwhile."
            )
            yield DoctorCheck("intake", f"{source.name} {found}", advice, is_fault=source.lag > 0)
    for each in status.attachments:
        title, waited = f"{each.project}/{each.name}", each.oldest_open_run_seconds or 0
        if each.paused:
            advice = "Mend that, and its waiting runs go on by themselves."
            yield DoctorCheck(title, f"paused: {each.paused.reason}", advice)
        elif waited > _BEHIND_SECONDS:
            found = f"{each.open_runs:,} runs are open, the oldest for {waited:,.0f} s"
            yield DoctorCheck(
                title, found, "Start or add runners, or lower its sampling rate.", False
            )
    for outlet in status.destinations:
        found = outlet.trouble or f"it has {outlet.waiting:,} waiting"
        yield DoctorCheck(outlet.title, found, outlet.advice, outlet.failing_seconds is not None)
    if status.dead_letters:
        found = f"{status.dead_letters:,}; the latest: {status.latest_dead_letters[0]['reason']}"
        yield DoctorCheck(
            "dead letters", found, "`spanjudge status` shows where they came from.", False
        )


async def _provider(context: Context, name: str, models: set[str]) -> DoctorCheck:
    part, provider = f"provider {name}", context.backends.provider(name)
    is_wanted = bool(models) or name in context.topology.providers
    if not is_wanted:
        return DoctorCheck(part, "no judge uses it, so it was not called")
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            listed = await provider.check()
    except (OutageError, TimeoutError) as error:
        advice = f"Check providers.{name}.base_url, and that this machine can reach it."
        return DoctorCheck(part, str(error) or "no answer in time", advice, is_fault=bool(models))
    except EvaluationError as error:
        advice = f"Correct providers.{name} in the topology, or the variable that holds its key."
        return DoctorCheck(part, str(error), advice, is_fault=bool(models))
    if absent := sorted(m for m in models if not any(m in each for each in listed)):
        advice = "Unless that is an alias or a deployment, correct the prompt's model."
        return DoctorCheck(
            part, f"it answers, but does not list {absent[0]!r}", advice, is_fault=False
        )
    return DoctorCheck(part, "it answers")


async def _sandbox(context: Context, language: Language) -> DoctorCheck:
    sandboxes, part = context.backends.sandboxes, f"{language} sandbox"
    try:
        await sandboxes.prepare(language, lambda step: print(f"     {part}: {step}", flush=True))
        await sandboxes.check(language)
    except EvaluationError as error:
        advice = "Reinstall spanjudge with pip, and check that the user's cache folder is writable."
        return DoctorCheck(part, str(error), advice)
    return DoctorCheck(part, "it runs code")
