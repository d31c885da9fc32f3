"""A stored dataset, and the experiments on it. `run_experiment` uploads through these classes."""

import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, cast

import orjson

from spanjudge.client.arguments import api_path
from spanjudge.client.blocking import blocking, finish
from spanjudge.client.connection import ServerConnection
from spanjudge.client.experiment_types import (
    Change,
    ExperimentComparisonReport,
    ExperimentRecord,
    GateResult,
    ResultRecord,
    UploadReport,
)
from spanjudge.client.records import AsyncRecords, Records, blocking_records
from spanjudge.client.types import ExampleRecord


class AsyncStoredExperiment:
    """An experiment on the server. `url` is the address of its page."""

    def __init__(self, connection: ServerConnection, experiment_id: int) -> None:
        self._connection, self._path = connection, api_path("experiments", experiment_id)
        self.id, self.url = experiment_id, f"{connection.url}/experiments/{experiment_id}"

    def __repr__(self) -> str:
        return f"<experiment {self.url}>"

    async def summary(self) -> ExperimentRecord:
        """Its status, and each score's mean and counts."""
        return cast(ExperimentRecord, await self._connection.request("GET", self._path))

    def results(self) -> AsyncRecords[ResultRecord]:
        """Each example with its output, scores and traces."""
        return AsyncRecords(self._connection, f"{self._path}/results", ResultRecord)

    async def compare(
        self,
        baseline: int | None = None,
        *,
        maximize: Sequence[str] = (),
        minimize: Sequence[str] = (),
        change: Change | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> ExperimentComparisonReport:
        """Sets it against a baseline, by default the one before. `data` is a page of examples."""
        query = {"baseline": baseline, "maximize": maximize, "minimize": minimize}
        page = {"change": change, "limit": limit, "cursor": cursor}
        found = await self._connection.request("GET", f"{self._path}/compare", query | page)
        return cast(ExperimentComparisonReport, found)

    async def gate(
        self,
        require: str | Sequence[str] = (),
        *,
        baseline: int | None = None,
        allow_skipped: str | Sequence[str] = (),
        min_scored: int | None = None,
    ) -> GateResult:
        """Holds its results to requirements such as `exact>=0.9`, and to another experiment.

        It takes the results as they stand, so one that is still pending counts as the worst score.
        """
        query = {"require": require, "baseline": baseline}
        counting = {"allow_skipped": allow_skipped, "min_scored": min_scored}
        found = await self._connection.request("GET", f"{self._path}/gate", query | counting)
        return cast(GateResult, found)

    async def upload(self, batch: Mapping[str, Any]) -> UploadReport:
        """Posts results, as the API takes them. Only an example's first result is kept."""
        # orjson refuses integers past 64 bits, which an output may hold.
        body = orjson.Fragment(json.dumps(batch, ensure_ascii=False))
        path = f"{self._path}/results"
        receipt = await self._connection.request("POST", path, body=body, repeatable=True)
        return cast(UploadReport, receipt)

    async def delete(self) -> None:
        """Removes it with its results, unless it is running."""
        await self._connection.request("DELETE", self._path)


class StoredExperiment:
    """The sync form of `AsyncStoredExperiment`."""

    def __init__(self, experiment: AsyncStoredExperiment) -> None:
        self._async = experiment
        self.id, self.url = experiment.id, experiment.url

    def __repr__(self) -> str:
        return repr(self._async)

    summary = blocking(AsyncStoredExperiment.summary)
    results = blocking_records(AsyncStoredExperiment.results)
    compare = blocking(AsyncStoredExperiment.compare)
    gate = blocking(AsyncStoredExperiment.gate)
    upload = blocking(AsyncStoredExperiment.upload)
    delete = blocking(AsyncStoredExperiment.delete)


class AsyncStoredDataset(AsyncRecords[ExampleRecord]):
    """The examples of a dataset on the server."""

    def __init__(self, connection: ServerConnection, name: str) -> None:
        super().__init__(connection, api_path("datasets", name, "examples"), ExampleRecord)
        self.name = name

    def experiments(
        self, name: str | None = None, *, limit: int | None = None
    ) -> AsyncRecords[ExperimentRecord]:
        """Its experiments, or those that have this name, newest first."""
        path, query = api_path("datasets", self.name, "experiments"), {"named": name}
        return AsyncRecords(self._connection, path, ExperimentRecord, query, limit=limit)

    async def start_upload(self, spec: Mapping[str, Any]) -> AsyncStoredExperiment:
        """Starts an experiment that awaits results, as `run_experiment` does."""
        path = api_path("datasets", self.name, "experiments", "uploads")
        body = {"key": uuid.uuid4().hex, **spec}
        started = await self._connection.request("POST", path, body=body, repeatable=True)
        return AsyncStoredExperiment(self._connection, started["id"])


class StoredDataset(Records[ExampleRecord]):
    """The sync form of `AsyncStoredDataset`."""

    _async: AsyncStoredDataset

    def __init__(self, dataset: AsyncStoredDataset) -> None:
        super().__init__(dataset)
        self.name = dataset.name

    experiments = blocking_records(AsyncStoredDataset.experiments)

    def start_upload(self, spec: Mapping[str, Any]) -> StoredExperiment:
        """Starts an experiment that awaits results, as `run_experiment` does."""
        return StoredExperiment(finish(self._async.start_upload(spec)))
