"""OTLP over gRPC."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc

from spanjudge.access import Keyring
from spanjudge.engine.intake.intake import SMALL_BYTES, Intake
from spanjudge.engine.intake.limits import IntakeFullError
from spanjudge.otlp.decode import UndecodableError, decode_protobuf
from spanjudge.sources.grpc_keys import KeyCheck
from spanjudge.sources.receiving import CANNOT_STORE, NO_ROOM, response_to
from spanjudge.store import DatabaseUnavailableError

logger = logging.getLogger(__name__)

_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
_STOP_SECONDS = 3


@asynccontextmanager
async def grpc_receiver(
    intake: Intake,
    address: str,
    max_bytes: int,
    keyring: Keyring | None = None,
    shared: bool = False,
) -> AsyncIterator[int]:
    """Listens until the block ends, and gives the port. Raises OSError if it cannot."""

    # The request is taken as bytes, so that it is decoded just as one over HTTP is.
    async def export(body: bytes, context: grpc.aio.ServicerContext[Any, Any]) -> bytes:
        try:
            with intake.room.for_request() as take:
                take(len(body))
                delivery = await intake.receive(
                    lambda: decode_protobuf(body), is_small=len(body) <= SMALL_BYTES
                )
        except IntakeFullError:
            await context.abort(grpc.StatusCode.UNAVAILABLE, NO_ROOM)
        except UndecodableError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except Exception as error:
            if not isinstance(error, DatabaseUnavailableError):
                logger.exception("an OTLP request could not be stored")
            await context.abort(grpc.StatusCode.UNAVAILABLE, CANNOT_STORE)
        return response_to(delivery).SerializeToString()

    methods: dict[str, Any] = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(_SERVICE, methods)],
        interceptors=[KeyCheck(keyring)] if keyring else [],
        # By default gRPC shares a port with a Collector that has it, and each gets half the spans.
        options=[
            ("grpc.max_receive_message_length", int(max_bytes)),
            ("grpc.so_reuseport", int(shared)),
        ],
    )
    try:
        port = server.add_insecure_port(address)
    except RuntimeError as error:
        raise OSError("it is in use, or not an address of this machine") from error
    await server.start()
    try:
        yield port
    finally:
        await server.stop(_STOP_SECONDS)
