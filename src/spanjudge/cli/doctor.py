"""`doctor`: checks each part that the topology names, and says how to fix what fails."""

import asyncio
import logging
import os
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from spanjudge.catalog import CatalogSnapshot
from spanjudge.cli.certificates import ServerCertificate, certificate_files
from spanjudge.cli.execution import FAILED
from spanjudge.cli.logs import start_logging
from spanjudge.cli.terminal import printable
from spanjudge.config import ConfigError, KafkaSettings, Topology, load_topology
from spanjudge.evals import EvaluationError, OutageError
from spanjudge.evals.code import Language
from spanjudge.features.insights.themes import ThemesUnavailableError, check_themes
from spanjudge.features.retention.ownership import owned_folder
from spanjudge.features.status.status import SystemStatus, read_status
from spanjudge.runtime.context import Context, prepare_database
from spanjudge.sinks.registry import create_sink
from spanjudge.sinks.sink import MessagesRejectedError, SinkUnavailableError
from spanjudge.sinks.webhook import Webhook
from spanjudge.store import (
    Database,
    DatabaseRefusedError,
    DatabaseUnavailableError,
    ObjectStoreError,
)
from spanjudge.store.object_store import ObjectStore

_TIMEOUT_SECONDS = 15
_BEHIND_SECONDS = 60
_EXPIRES_SOON = timedelta(days=7)
_LANGUAGES: tuple[Language, ...] = ("python", "typescript")


class DoctorCheck(NamedTuple):
    part: str
    found: str
    advice: str | None = None
    """How to fix the problem, or None if the check passed."""
    is_fault: bool = True


async def check_all(topology: Path | None) -> int:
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
        catalog = await context.current_catalog()
        status = await read_status(context)
        yield DoctorCheck("database", f"{context.database.name} is up to date")
    except DatabaseUnavailableError as error:
        yield DoctorCheck("database", str(error), "Start it, or correct SPANJUDGE_DATABASE_URL.")
    except DatabaseRefusedError as error:
        advice = "If the login failed, check SPANJUDGE_DATABASE_URL and that user's rights."
        yield DoctorCheck("database", str(error), advice)
    for check in _check_certificates(context.topology):
        yield check
    if context.objects:
        yield (probe := await _check_object_store(context.objects))
    if status and status.object_store and not (context.objects and probe.advice):
        try:
            await owned_folder(context)
        except ObjectStoreError as error:
            yield DoctorCheck("moved spans", str(error), "Until then, no span is moved or lost.")
    if kafka := context.topology.kafka:
        is_reachable = True
        async for check in _check_kafka(kafka):
            is_reachable &= check.part != "broker" or not check.advice
            yield check
        if is_reachable and kafka.for_logs:
            async for check in _check_kafka(kafka.for_logs, is_logs=True):
                yield check
    for check in _check_backlogs(status) if status else ():
        yield check
    for name in context.topology.sinks:
        yield await _check_sink(context.topology, name)
    for name in context.topology.webhooks:
        yield await _check_webhook(context.topology, name)
    in_use = {(x.resolved.provider, x.resolved.model) for x in catalog.by_id.values() if x.judge}
    in_use |= context.topology.themes.provider_models
    for name in sorted({*context.backends.providers, *(name or "" for name, _ in in_use)}):
        models = {model or "" for own, model in in_use if own == name}
        yield await _check_provider(context, name, models)
        # After that check, since the provider's list of models may have newer shutdown dates.
        warnings = map(context.backends.provider(name).shutdown_warning, sorted(models))
        for warning in filter(None, warnings):
            advice = "Give the prompts that use it a current model, or their judges will pause."
            yield DoctorCheck(f"provider {name}", warning, advice, is_fault=False)
    for language in _LANGUAGES:
        yield await _check_sandbox(context, language)
    yield await _check_themes(context)


def _check_certificates(topology: Topology) -> Iterator[DoctorCheck]:
    try:
        for section, files in certificate_files(topology).items():
            expires_at = ServerCertificate(section, files).current().expires_at
            served = "HTTPS" if section == "http" else "gRPC"
            found = f"the certificate for {served} is valid until {expires_at:%F %R} UTC"
            is_soon = expires_at - datetime.now(UTC) < _EXPIRES_SOON
            advice = "Renew it soon. A running server takes the new files by itself."
            yield DoctorCheck("TLS", found, advice if is_soon else None, is_fault=False)
    except ConfigError as error:
        yield DoctorCheck("TLS", str(error), "Until that is fixed, the server does not start.")


async def _check_object_store(store: ObjectStore) -> DoctorCheck:
    name, body = f"doctor/{secrets.token_hex(8)}", secrets.token_bytes(32)
    try:
        await store.put(name, body)
        try:
            is_kept = await store.get(name) == body
            is_kept &= name in [each async for page in store.names("doctor") for each in page]
        finally:
            await store.delete([name])
        if not is_kept or await store.get(name) is not None:
            raise ObjectStoreError(f"{store.url} does not show at once what is written or deleted")
    except ObjectStoreError as error:
        advice = (
            "Check spans_url, spans_store and the credentials, and that the bucket exists. "
            "spanjudge must be allowed to write, read, list and delete there."
        )
        return DoctorCheck("object store", str(error), advice)
    return DoctorCheck("object store", f"{store.url} can be written, read, listed and deleted from")


async def _check_kafka(
    settings: KafkaSettings, *, is_logs: bool = False
) -> AsyncIterator[DoctorCheck]:
    from spanjudge.sources.kafka import connection as kafka  # aiokafka is slow to import.
    from spanjudge.sources.kafka.offsets import TopicReader
    from spanjudge.sources.kafka.topic_checks import check_topic

    part = "logs topic" if is_logs else "topic"
    variable, signal = ("LOGS_TOPIC", "logs") if is_logs else ("TOPIC", "traces")
    try:
        connection = kafka.KafkaConnection(settings)
        async with asyncio.timeout(_TIMEOUT_SECONDS * 2):
            await connection.check()
            async with connection.consumer(group_id=settings.group) as offsets:
                reader = TopicReader(connection, offsets)
                await reader.group_offset(0)  # Also fetches the topic's partitions.
                ends = await reader.end_offsets()
                lag = sum([end - await reader.group_offset(key) for key, end in ends.items()])
    except (kafka.KafkaRefusedError, kafka.KafkaUnavailableError, *kafka.CLIENT_ERRORS) as error:
        # With bad TLS files there is no connection, and the error needs no classifying.
        is_raw = isinstance(error, kafka.CLIENT_ERRORS)
        cause = connection.classify(error) if is_raw else error
        reason = str(cause)
        if isinstance(error, kafka.TopicMissingError):
            advice = f"Create it, or make SPANJUDGE_KAFKA_{variable} match the Collector's "
            yield DoctorCheck(part, reason, f"{advice}{signal}.topic.")
        elif isinstance(cause, kafka.KafkaLoginUnavailableError):
            yield DoctorCheck("broker", reason, "Check kafka.sasl, and the service that it names.")
        elif isinstance(cause, kafka.KafkaRefusedError):
            advice = "Check kafka.sasl and kafka.tls, and the user's rights to the topic and group."
            yield DoctorCheck("broker", reason, advice)
        else:
            yield DoctorCheck("broker", reason, "Start it, or correct SPANJUDGE_KAFKA_BROKERS.")
        return
    if not is_logs:
        yield DoctorCheck("broker", f"{connection.name} accepts the connection")
    found = f"{settings.topic} has {len(ends)} partitions"
    if any(ends.values()):
        yield DoctorCheck(part, found)
    else:
        advice = "Point a Collector's Kafka exporter at it, as topologies/collector.yaml does."
        if is_logs:
            advice = "That is as it should be, unless an instrumentor sends content as logs."
        yield DoctorCheck(part, f"{found} and has never had a record", advice, is_fault=False)
    for each in await check_topic(connection, os.environ):
        yield DoctorCheck(part, *each)
    yield DoctorCheck("lag", f"group {settings.group} has {lag:,} records to read")


async def _check_sink(topology: Topology, name: str) -> DoctorCheck:
    try:
        async with aclosing(create_sink(name, topology)) as sink:
            await sink.check()
    except (SinkUnavailableError, MessagesRejectedError) as error:
        return DoctorCheck(f"sink {name}", str(error), f"Start it, or correct sinks.{name}.")
    return DoctorCheck(f"sink {name}", "it answers")


async def _check_webhook(topology: Topology, name: str) -> DoctorCheck:
    """Nothing is sent, since a message would wake someone."""
    part = f"webhook {name}"
    async with aclosing(Webhook(topology.webhooks[name], topology)) as webhook:
        try:
            await webhook.check()
        except SinkUnavailableError as error:
            return DoctorCheck(part, str(error), f"Correct webhooks.{name}, or its variable.")
    if webhook.has_plain_secret:
        found = "its secret is plain text, which Standard Webhooks libraries do not take"
        advice = "To use such a library, make the secret whsec_ followed by base64, on both sides."
        return DoctorCheck(part, found, advice, is_fault=False)
    return DoctorCheck(part, "it is set up; nothing was sent")


def _check_backlogs(status: SystemStatus) -> Iterator[DoctorCheck]:
    for source in status.sources:
        behind = source.seconds_behind
        if behind is None or behind > _BEHIND_SECONDS:
            found = "has not been read to its end yet"
            if behind is not None:
                found = f"is {behind:,.0f} s behind"
            advice = "Start `spanjudge serve`, or more intakes. Until then, its traces wait."
            yield DoctorCheck("intake", f"{source.name} {found}", advice, is_fault=source.lag > 0)
    for each in status.attachments:
        title, waited = f"{each.project}/{each.name}", each.oldest_open_run_seconds or 0
        if each.paused:
            advice = "Fix the cause, and its waiting runs resume by themselves."
            yield DoctorCheck(title, f"paused: {each.paused.reason}", advice)
        elif waited > _BEHIND_SECONDS:
            found = f"{each.open_runs:,} runs are open, the oldest for {waited:,.0f} s"
            advice = "Start or add runners, or lower its sampling rate."
            yield DoctorCheck(title, found, advice, is_fault=False)
    for queue in status.destinations:
        found = queue.problem or f"it has {queue.waiting:,} waiting"
        yield DoctorCheck(queue.title, found, queue.advice, queue.failing_seconds is not None)
    if status.dead_letters:
        found = f"{status.dead_letters:,}; the latest: {status.latest_dead_letters[0]['reason']}"
        advice = "`spanjudge status` shows where they came from."
        yield DoctorCheck("dead letters", found, advice, is_fault=False)


async def _check_provider(context: Context, name: str, models: set[str]) -> DoctorCheck:
    part, provider = f"provider {name}", context.backends.provider(name)
    if not models and name not in context.topology.providers:
        return DoctorCheck(part, "no judge uses it, so it was not called")
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            listed = await provider.check()
            for model in sorted(models) if listed is None else ():
                await provider.check_model(model)
    except (OutageError, TimeoutError) as error:
        advice = f"Check providers.{name}.base_url, and that this machine can reach it."
        return DoctorCheck(part, str(error) or "no answer in time", advice, is_fault=bool(models))
    except EvaluationError as error:
        advice = f"Correct providers.{name} in the topology, or its key or credentials."
        return DoctorCheck(part, str(error), advice, is_fault=bool(models))
    if listed is None:
        if models:
            return DoctorCheck(part, "it answers; it has no list of models")
        advice = "Run doctor again once a judge uses it, to check its address and model."
        return DoctorCheck(part, "it has no list of models", advice, is_fault=False)
    if absent := sorted(m for m in models if not any(m in each for each in listed)):
        advice = "Unless that is an alias or a deployment, correct the prompt's model."
        found = f"it answers, but does not list {absent[0]!r}"
        return DoctorCheck(part, found, advice, is_fault=False)
    return DoctorCheck(part, "it answers")


async def _check_sandbox(context: Context, language: Language) -> DoctorCheck:
    sandboxes, part = context.backends.sandboxes, f"{language} sandbox"
    try:
        await sandboxes.prepare(language, lambda step: print(f"     {part}: {step}", flush=True))
        await sandboxes.check(language)
    except EvaluationError as error:
        advice = "Reinstall spanjudge with pip, and check that the user's cache folder is writable."
        return DoctorCheck(part, str(error), advice)
    return DoctorCheck(part, "it runs code")


async def _check_themes(context: Context) -> DoctorCheck:
    try:
        return DoctorCheck("themes", await check_themes(context))
    except ThemesUnavailableError as error:
        is_configured = "themes" in context.topology.model_fields_set
        return DoctorCheck("themes", "failures cannot be grouped", str(error), is_configured)
