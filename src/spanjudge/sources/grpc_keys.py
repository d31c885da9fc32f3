"""Which gRPC calls are turned away before their spans are read?"""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from spanjudge.access import AccessDeniedError, Keyring, Permission, bearer_of, require
from spanjudge.sources.receiving import CANNOT_STORE
from spanjudge.store import DatabaseUnavailableError


class KeyCheck(grpc.aio.ServerInterceptor):
    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        header = dict(handler_call_details.invocation_metadata or ()).get("authorization", "")
        try:
            require(await self._keyring.key_of(bearer_of(str(header))), Permission.SEND_SPANS)
        except AccessDeniedError as error:
            code = grpc.StatusCode
            return _abort(code.PERMISSION_DENIED if error.has_key else code.UNAUTHENTICATED, error)
        except DatabaseUnavailableError:
            return _abort(grpc.StatusCode.UNAVAILABLE, CANNOT_STORE)
        return await continuation(handler_call_details)


def _abort(code: grpc.StatusCode, cause: object) -> Any:
    async def abort(_: object, context: grpc.aio.ServicerContext[Any, Any]) -> None:
        await context.abort(code, str(cause))

    # A handler of a stream runs without waiting for the message.
    return grpc.stream_unary_rpc_method_handler(abort)
