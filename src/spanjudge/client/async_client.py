"""The client's calls. Each is written once, here, and `Client` runs the same code."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from spanjudge.client.arguments import api_path, side_text, with_times
from spanjudge.client.connection import ServerConnection
from spanjudge.client.examples import add_examples
from spanjudge.client.experiments import AsyncStoredDataset, AsyncStoredExperiment
from spanjudge.client.feedback import CURRENT, IdOrCurrent, current_ids, post_feedback
from spanjudge.client.records import AsyncRecords
from spanjudge.client.searches import AsyncSearch
from spanjudge.client.transports import AsyncTransport, BlockingTransport
from spanjudge.client.types import (
    AdditionReport,
    AnnotationFilters,
    AnnotationRecord,
    AnnotationRow,
    CatalogReport,
    ComparisonOptions,
    ComparisonReport,
    DatasetRecord,
    ExampleChanges,
    ExampleRecord,
    FeedbackFields,
    SearchFilters,
    Side,
    TrafficDetail,
    TrafficOptions,
    TrafficRecord,
    TrafficRow,
)

if TYPE_CHECKING:
    from pandas import DataFrame

DEFAULT_TIMEOUT = 60
DEFAULT_RETRIES = 3


class AsyncClient:
    """Calls a spanjudge server from asyncio.

    `url` and `api_key` default to SPANJUDGE_URL and SPANJUDGE_API_KEY. `timeout` is the longest
    silence of the server, in seconds.
    """

    _TRANSPORT: type[AsyncTransport | BlockingTransport] = AsyncTransport

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        retries: int = DEFAULT_RETRIES,
    ) -> None:
        self._connection = ServerConnection(self._TRANSPORT, url, api_key, timeout, retries)
        self.url = self._connection.url

    def __repr__(self) -> str:
        return f"AsyncClient({self.url!r})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.transport.close()

    # Feedback

    async def annotate_span(
        self,
        name: str,
        *,
        span_id: IdOrCurrent = CURRENT,
        trace_id: str | int | None = None,
        **fields: Unpack[FeedbackFields],
    ) -> str | None:
        """Posts feedback on a span, by default the current one, and returns the annotation's id.

        If the current span is not sampled, it posts nothing and returns None.
        """
        if span_id is CURRENT and trace_id is not None:
            raise ValueError("give a span_id with the trace_id, or use annotate_trace")
        given = {"span_id": span_id, "trace_id": trace_id}
        ids = current_ids("span") if span_id is CURRENT else given
        return await post_feedback(self._connection, "span", ids, name, fields) if ids else None

    async def annotate_trace(
        self, name: str, *, trace_id: IdOrCurrent = CURRENT, **fields: Unpack[FeedbackFields]
    ) -> str | None:
        """As `annotate_span`, on a trace: by default that of the current span."""
        ids = current_ids("trace") if trace_id is CURRENT else {"trace_id": trace_id}
        return await post_feedback(self._connection, "trace", ids, name, fields) if ids else None

    async def annotate_session(
        self, name: str, *, session_id: str, **fields: Unpack[FeedbackFields]
    ) -> str:
        """Posts feedback on a session, and returns the annotation's id."""
        connection = self._connection
        return await post_feedback(connection, "session", {"session_id": session_id}, name, fields)

    # Traffic and its scores

    def annotations(
        self, project: str, *, limit: int | None = None, **filters: Unpack[AnnotationFilters]
    ) -> AsyncRecords[AnnotationRecord]:
        """A project's annotations, newest first: all that match, or the first `limit`."""
        types = AnnotationRecord, AnnotationRow
        return AsyncSearch(self._connection, project, "annotations", *types, filters, limit)

    def traces(
        self, project: str, *, limit: int | None = None, **filters: Unpack[SearchFilters]
    ) -> AsyncRecords[TrafficRecord]:
        """A project's traces, newest first. Only the dataframe has their texts in full."""
        return AsyncSearch(
            self._connection, project, "traces", TrafficRecord, TrafficRow, filters, limit
        )

    def sessions(
        self, project: str, *, limit: int | None = None, **filters: Unpack[SearchFilters]
    ) -> AsyncRecords[TrafficRecord]:
        """A project's sessions, newest first. Only the dataframe has their texts in full."""
        return AsyncSearch(
            self._connection, project, "sessions", TrafficRecord, TrafficRow, filters, limit
        )

    async def trace(self, project: str, trace_id: str) -> TrafficDetail:
        """One trace, with its whole payload."""
        path = api_path("projects", project, "traces", trace_id)
        return cast(TrafficDetail, await self._connection.request("GET", path))

    async def session(self, project: str, session_id: str) -> TrafficDetail:
        """One session, with its whole payload."""
        path = api_path("projects", project, "sessions", session_id)
        return cast(TrafficDetail, await self._connection.request("GET", path))

    async def compare(
        self, project: str, a: Side, b: Side, **options: Unpack[ComparisonOptions]
    ) -> ComparisonReport:
        """Sets B against the baseline A in every score and traffic metric."""
        where = options.get("where")
        if isinstance(where, Mapping):
            where = [f"{name.replace(':', '%3A')}:{value}" for name, value in where.items()]
        query = with_times(options) | {"a": side_text(a), "b": side_text(b), "where": where}
        path = api_path("projects", project, "compare")
        return cast(ComparisonReport, await self._connection.request("GET", path, query))

    # Datasets and experiments

    async def datasets(self) -> list[DatasetRecord]:
        """The name and size of each dataset."""
        return list((await self._connection.request("GET", api_path("datasets")))["data"])

    def dataset(self, name: str) -> AsyncStoredDataset:
        """A dataset's examples, to iterate over or to give to `run_experiment`."""
        return AsyncStoredDataset(self._connection, name)

    async def add_examples(
        self,
        dataset: str,
        examples: "Iterable[Mapping[str, Any]] | DataFrame",
        *,
        project: str | None = None,
    ) -> AdditionReport:
        """Adds examples, each with an `input`, and makes the dataset if it is new.

        `project` is its owner. With a key for only one project, it is that one.
        Over 3 MiB go in several requests. If a later one fails, the error says how many were added.
        """
        return await add_examples(self._connection, dataset, examples, project)

    async def add_traffic(
        self, dataset: str, ids: str | Iterable[str], **options: Unpack[TrafficOptions]
    ) -> AdditionReport:
        """Adds stored spans, traces or sessions. One that the dataset has already is refreshed."""
        ids = [ids] if isinstance(ids, str) else list(ids)
        if not ids:  # With a project and no ids, the server would add the newest traces.
            return await self.add_examples(dataset, [])
        path, body = api_path("datasets", "from_traffic"), {"dataset": dataset, "ids": ids}
        added = await self._connection.request("POST", path, body=body | options, repeatable=True)
        return cast(AdditionReport, added)

    async def edit_example(
        self, dataset: str, example_id: int, **changes: Unpack[ExampleChanges]
    ) -> ExampleRecord:
        """Saves the example's next version. Experiments keep the version that they used."""
        path = api_path("datasets", dataset, "examples", example_id)
        # An edit that changes nothing makes no version.
        edited = await self._connection.request("PATCH", path, body=changes, repeatable=True)
        return cast(ExampleRecord, edited)

    async def remove_example(self, dataset: str, example_id: int) -> None:
        """Experiments that used the example keep it, with its results."""
        path = api_path("datasets", dataset, "examples", example_id)
        await self._connection.request("DELETE", path)

    async def delete_dataset(self, name: str) -> None:
        """Removes a dataset with its examples and experiments."""
        await self._connection.request("DELETE", api_path("datasets", name))

    def experiment(self, experiment_id: int) -> AsyncStoredExperiment:
        """An experiment, to read or to compare. `dataset(name).experiments()` lists them."""
        return AsyncStoredExperiment(self._connection, experiment_id)

    # The catalog

    async def catalog(self) -> dict[str, Any]:
        """The stored catalog, as `apply_catalog` takes it."""
        return dict(await self._connection.request("GET", api_path("catalog")))

    async def export_catalog(self) -> str:
        """The stored catalog as YAML, as `spanjudge export` prints it."""
        _, answer = await self._connection.exchange("GET", api_path("catalog.yaml"))
        return answer.decode()

    async def apply_catalog(
        self,
        catalog: Mapping[str, Any] | PathLike[str] | str,
        *,
        dry_run: bool = False,
        prune: bool = False,
        project: str | Sequence[str] | None = None,
    ) -> CatalogReport:
        """Saves a catalog whole or not at all: a dict, a YAML file's path, or lines of YAML.

        `prune` also removes the entries that it lacks: with `project`, only those of that project
        or those projects. `dry_run` only says what would change.
        """
        path, body = api_path("catalog.yaml"), cast(object, catalog)
        query: dict[str, Any] = {"dry_run": dry_run, "prune": prune, "project": project}
        if isinstance(catalog, Mapping):
            path = api_path("catalog")
        elif isinstance(catalog, str) and "\n" in catalog:
            body = catalog.encode()
        else:
            file = query["file"] = Path(catalog)
            body = await self._connection.transport.compute(file.read_bytes)
        # A repeat would save nothing twice, but it would report that nothing had changed.
        applied = await self._connection.request("POST", path, query, body, repeatable=dry_run)
        return cast(CatalogReport, applied)
