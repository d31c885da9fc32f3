"""Builds the API from the routes of a process's roles, and maps errors to HTTP statuses."""

from collections.abc import Callable, Mapping
from functools import partial
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from spanjudge.access import AccessDeniedError, UnknownProjectError
from spanjudge.access.keyring import Keyring
from spanjudge.api.annotations import annotation_routes, phoenix_routes
from spanjudge.api.audit import audit_routes
from spanjudge.api.catalog import catalog_routes, entry_routes
from spanjudge.api.catalog_file import catalog_file_routes
from spanjudge.api.charts import chart_routes
from spanjudge.api.datasets import dataset_routes
from spanjudge.api.dead_letters import dead_letter_routes
from spanjudge.api.experiments import experiment_routes
from spanjudge.api.gate import gate_routes
from spanjudge.api.guard import Guard, check_requirement, refuse
from spanjudge.api.health import health_routes
from spanjudge.api.insights import insight_routes
from spanjudge.api.openapi import DescribedAPI
from spanjudge.api.operations import operation_routes
from spanjudge.api.parameters import KeepEncodedSlashes, ReadViewerZone, refuse_unknown_parameters
from spanjudge.api.queues import queue_routes
from spanjudge.api.review import review_routes
from spanjudge.api.search import search_routes
from spanjudge.api.stored_traffic import stored_traffic_routes
from spanjudge.api.traffic_metrics import traffic_metric_routes
from spanjudge.catalog import InvalidCatalogError, UnknownEntryError
from spanjudge.config import Problem, Role
from spanjudge.features.backfill.backfill import NotRunnableError
from spanjudge.features.lookup import UnknownIdError
from spanjudge.runtime.errors import BusyError, InvalidRequestError, NotFoundError
from spanjudge.sources.http import otlp_routes
from spanjudge.store import DatabaseRefusedError, DatabaseUnavailableError, ObjectStoreError
from spanjudge.store.preconditions import StaleEditError
from spanjudge.topologies.roles import Processors

_ERROR_STATUSES: Mapping[type[Exception], HTTPStatus] = {
    AccessDeniedError: HTTPStatus.FORBIDDEN,
    BusyError: HTTPStatus.TOO_MANY_REQUESTS,
    InvalidCatalogError: HTTPStatus.UNPROCESSABLE_ENTITY,
    InvalidRequestError: HTTPStatus.UNPROCESSABLE_ENTITY,
    NotFoundError: HTTPStatus.NOT_FOUND,
    NotRunnableError: HTTPStatus.CONFLICT,
    ObjectStoreError: HTTPStatus.SERVICE_UNAVAILABLE,
    StaleEditError: HTTPStatus.PRECONDITION_FAILED,
    UnknownEntryError: HTTPStatus.NOT_FOUND,
    UnknownIdError: HTTPStatus.NOT_FOUND,
    UnknownProjectError: HTTPStatus.NOT_FOUND,
}

_DESCRIPTION = """\
A server that is not on loopback, or has a `public_url` or a login, needs
`Authorization: Bearer KEY`.

A list is `{"data": [...]}`. One that comes in pages has `next_cursor`, which goes back as `cursor`
until it is null. An error is `{"detail": "..."}`. An unknown query parameter gets 422, except on
the routes for OTLP, Phoenix's client, the probes and the metrics.

In a path, percent-encode a project's name or a session's id, or write `~2F` for `/`, `~2E` for `.`
and `~7E` for `~`.
"""


def create_app(processors: Processors, unready_reasons: Callable[[], list[str]] = list) -> FastAPI:
    """`unready_reasons` says why the process is not ready, apart from the database."""
    context, topology = processors.context, processors.context.topology
    # FastAPI's own pages of documentation load scripts from a CDN.
    app = DescribedAPI(
        title="spanjudge",
        description=_DESCRIPTION,
        version=version("spanjudge"),
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(check_requirement)],
    )
    app.state.keyring = Keyring(context.database, topology.login)
    app.add_middleware(KeepEncodedSlashes)
    app.add_middleware(ReadViewerZone)
    app.add_middleware(Guard, topology=topology, keyring=app.state.keyring)
    app.add_exception_handler(RequestValidationError, _invalid_request)
    app.add_exception_handler(DatabaseUnavailableError, _no_database)
    app.add_exception_handler(DatabaseRefusedError, _no_database)
    for error_type, status in _ERROR_STATUSES.items():
        app.add_exception_handler(error_type, partial(_error_response, status))
    app.include_router(health_routes(context, unready_reasons))
    if Role.INTAKE in topology.roles:
        app.include_router(otlp_routes(processors.intake, topology.limits.request_bytes))
    if Role.WEB in topology.roles:
        # A project's name may hold slashes, so the first route that fits a path takes it.
        for routes in (
            catalog_routes(context),
            catalog_file_routes(context),
            stored_traffic_routes(context, processors.budgets),
            dataset_routes(context),
            experiment_routes(context),
            gate_routes(context),
            review_routes(context),
            operation_routes(context),
            entry_routes(context),
            annotation_routes(context),
            chart_routes(context),
            insight_routes(context),
            traffic_metric_routes(context),
            dead_letter_routes(context, processors.intake),
            search_routes(context),
            queue_routes(context),
            audit_routes(context),
        ):
            app.include_router(routes, dependencies=[Depends(refuse_unknown_parameters)])
        # Phoenix's client sends parameters that mean nothing here, such as `sync`.
        app.include_router(phoenix_routes(context))
    return app


async def _invalid_request(_: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, RequestValidationError)
    detail = "\n".join(map(_describe, error.errors()))
    return JSONResponse({"detail": detail}, HTTPStatus.UNPROCESSABLE_ENTITY)


def _describe(error: Mapping[str, Any]) -> str:
    if error["type"] == "json_invalid":
        return f"the body is not valid JSON: {error['ctx']['error']} at character {error['loc'][1]}"
    if isinstance(error["input"], bytes):
        return "send the body as JSON, with the header Content-Type: application/json"
    problem = Problem.from_pydantic(error)
    if problem.location == ("query",):
        return problem.message
    return str(Problem(problem.location[1:] or problem.location, problem.message))


async def _error_response(status: HTTPStatus, request: Request, error: Exception) -> Response:
    return refuse(request, status, str(error))


async def _no_database(_: Request, error: Exception) -> JSONResponse:
    # The cause names the database's address, so it goes to the log alone.
    detail = {"detail": "the database cannot be used just now"}
    return JSONResponse(detail, HTTPStatus.SERVICE_UNAVAILABLE, {"Retry-After": "1"})
