"""Runs a code evaluator at an HTTP endpoint that the operator names, with one POST per input."""

import logging
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

import orjson

from spanjudge.evals.code.program import MAX_RESULT_BYTES, Program, SandboxReply
from spanjudge.evals.code.worker import SandboxesClosedError
from spanjudge.evals.errors import EvaluationError, FlakyError, OutageError, SetupError

if TYPE_CHECKING:
    import httpx

_CALLS_PER_EVALUATOR = 8
_THREAD_NAME = "sandbox-endpoint"
_FAILED = "the endpoint failed"
_MISCONFIGURED = "the endpoint is set up wrongly"

# httpx logs each URL, and a URL may hold a key.
logging.getLogger("httpx").addFilter(
    lambda record: not (record.threadName or "").startswith(_THREAD_NAME)
)


@dataclass(frozen=True, slots=True)
class Endpoint:
    """`timeout` is how long the endpoint may take, on top of the evaluator's own timeout."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout: float = 30


class EndpointClient:
    """Each evaluator has its own threads, so that a slow one delays no other."""

    def __init__(self, name: str, endpoint: Endpoint) -> None:
        import httpx

        self._title = f"endpoint '{name}'"
        self._endpoint = endpoint
        self._client = httpx.Client(limits=httpx.Limits(max_connections=None))
        self._threads: dict[str, ThreadPoolExecutor] = {}
        self._outages: dict[str, tuple[float, OutageError]] = {}

    def submit(self, program: Program, request: bytes) -> Future[SandboxReply]:
        if program.name not in self._threads:
            self._threads[program.name] = ThreadPoolExecutor(_CALLS_PER_EVALUATOR, _THREAD_NAME)
        return self._threads[program.name].submit(self._call, program, request, time.monotonic())

    def close(self) -> None:
        for threads in self._threads.values():
            threads.shutdown(wait=False)
        self._client.close()

    def _call(self, program: Program, request: bytes, queued_at: float) -> SandboxReply:
        if self._client.is_closed:
            raise SandboxesClosedError
        # Calls that were queued before an outage fail at once, instead of each timing out.
        if (outage := self._outages.get(program.name)) and outage[0] > queued_at:
            raise OutageError(str(outage[1]), retry_after=outage[1].retry_after)
        try:
            body = self._post(program, request)
        except OutageError as error:
            self._outages[program.name] = (time.monotonic(), error)
            raise
        return {"stopped": "output"} if len(body) > MAX_RESULT_BYTES else self._reply_in(body)

    def _post(self, program: Program, request: bytes) -> bytes:
        import httpx

        content = orjson.dumps(asdict(program) | {"arguments": orjson.Fragment(request)})
        timeout = self._endpoint.timeout + program.timeout
        deadline, body = time.monotonic() + timeout, b""
        try:
            headers = httpx.Headers({"content-type": "application/json"})
            headers.update(self._endpoint.headers)
            with self._client.stream(
                "POST", self._endpoint.url, content=content, headers=headers, timeout=timeout
            ) as response:
                self._check_status(response)
                for chunk in response.iter_bytes():
                    if len(body := body + chunk) > MAX_RESULT_BYTES:
                        break
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("")
            return body
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, ValueError):
            problem = f"the URL or a header of {self._title} is not valid"
            raise SetupError(problem, reason=_MISCONFIGURED) from None
        except httpx.HTTPError as error:
            raise OutageError(f"{self._title} did not answer ({type(error).__name__})") from None

    def _check_status(self, response: "httpx.Response") -> None:
        status = response.status_code
        problem = f"{self._title} answered with status {status}"
        if status in (408, 429) or status > 501:
            wait = response.headers.get("retry-after", "")
            raise OutageError(problem, retry_after=float(wait[:6]) if wait.isdecimal() else None)
        if status == 500:
            raise FlakyError(problem, reason=_FAILED)
        if status in (400, 413, 422):
            raise EvaluationError(problem, reason="the endpoint refused the input")
        if status != 200:
            advice = "key" if status in (401, 403) else "URL"
            raise SetupError(f"{problem}: check its {advice}", reason=_MISCONFIGURED)

    def _reply_in(self, body: bytes) -> SandboxReply:
        try:
            reply = orjson.loads(body)
        except orjson.JSONDecodeError:
            reply = None
        match reply:
            case {"error": dict(error)}:
                return {"error": error}
            case {"stopped": "time" | "memory" as cause}:
                return {"stopped": cause}
            case {"result": result} if reply.get("error") is None:
                return {"result": result}
        problem = f"the reply of {self._title} is not JSON with `result`, `error` or `stopped`"
        raise FlakyError(problem, reason=_FAILED)
