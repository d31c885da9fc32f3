"""Credentials that expire: AWS's, Google's and Entra ID's. Each maker's own library finds them.

Those libraries are extras. They block and are slow to import, so they run in a thread.
"""

import asyncio
import logging
import re
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from copy import copy
from datetime import UTC
from typing import Any, NamedTuple

from spanjudge.evals.errors import EvaluationError, OutageError, SetupError
from spanjudge.evals.judges.credential_scrubbing import Redactor

RETRY_SECONDS = 5.0
"""How long a failure to get credentials stands, and how soon refused ones are replaced again."""
_USUAL_LIFETIME = 3600

# The libraries wrap one another's errors, and Azure's keeps only their text.
_PASSING_FAULT = re.compile(
    r"Connection(Reset|Refused)?Error|Timeout(Error)?:|TransportError|timed out|could not connect"
    r"|failed to (establish|resolve)|throttling|temporarily_unavailable|ServiceUnavailable"
    r"|InternalFailure|ResponseParserError|(response|status|error|occurred)\W{1,12}(429|5\d\d)\b",
    re.IGNORECASE,
)
_ERROR_CODE = re.compile(r"AADSTS\d+|invalid_(grant|client|scope)|(?<=error occurred \()\w+")

# botocore's debug records hold session tokens and secret keys.
_is_handling_secrets = ContextVar("is_handling_secrets", default=False)
for _name in ("auth", "endpoint", "parsers"):
    logging.getLogger(f"botocore.{_name}").addFilter(lambda _: not _is_handling_secrets.get())


class CloudToken(NamedTuple):
    headers_for: Callable[[str, bytes], Mapping[str, str]]
    """Authorizes a POST to a URL with a body, or for a bearer token any request."""
    redactor: Redactor
    seconds_left: float


def aws_token(region: str, profile: str | None) -> CloudToken:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import NoCredentialsError
    from botocore.session import Session

    session = Session(profile=profile)
    session.set_config_variable("region", region)  # A role is assumed in this region too.
    if (credentials := session.get_credentials()) is None:
        raise NoCredentialsError
    keys = credentials.get_frozen_credentials()
    expires_within = getattr(credentials, "refresh_needed", lambda _: False)
    seconds_left = bisect_left(range(1, _USUAL_LIFETIME), True, key=expires_within)

    def sign(url: str, body: bytes) -> dict[str, str]:
        request = AWSRequest("POST", url, data=body)
        before = _is_handling_secrets.set(True)
        try:
            SigV4Auth(keys, "bedrock", region).add_auth(request)
        finally:
            _is_handling_secrets.reset(before)
        return {name.lower(): value for name, value in request.headers.items()}

    secrets = filter(None, (keys.access_key, keys.secret_key, keys.token))
    return CloudToken(sign, Redactor(secrets), seconds_left)


def google_token() -> CloudToken:
    import google.auth
    from google.auth.transport.requests import Request

    transport = Request()
    with transport.session:
        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        credentials: Any = google.auth.default(scopes=scopes, request=transport)[0]
        credentials.refresh(transport)
    headers: dict[str, str] = {}
    credentials.apply(headers)  # It adds the project that is billed, if there is one.
    expiry = credentials.expiry and credentials.expiry.replace(tzinfo=UTC).timestamp()
    seconds_left = expiry - time.time() if expiry else _USUAL_LIFETIME
    return CloudToken(lambda *_: headers, Redactor([credentials.token]), seconds_left)


def entra_token(scope: str) -> CloudToken:
    from azure.identity import DefaultAzureCredential

    with DefaultAzureCredential() as credential:
        token, expires_on = credential.get_token(scope)
    headers = {"authorization": f"Bearer {token}"}
    return CloudToken(lambda *_: headers, Redactor([token]), expires_on - time.time())


class CloudCredentials:
    """Keeps one token fresh for all threads and event loops, with one refresh at a time.

    A refresh starts halfway through a token's life. Calls go on with the old token meanwhile.
    """

    def __init__(self, provider: str, extra: str, fetch: Callable[[], CloudToken]) -> None:
        self._provider = provider
        self._extra = extra
        self._fetch = fetch
        self._lock = threading.Lock()
        self._token: CloudToken | None = None
        # These follow the wall clock, as a token ages while the machine sleeps.
        self._expires_at = self._refresh_at = self._replace_at = 0.0
        self._refresh: Future[CloudToken | EvaluationError] | None = None

    async def token(self, timeout: float) -> CloudToken:  # noqa: ASYNC109
        """Raises SetupError or OutageError."""
        with self._lock:
            now = time.time()
            if self._refresh is None or (self._refresh.done() and now >= self._refresh_at):
                self._refresh = Future()
                self._refresh.set_running_or_notify_cancel()  # So that no waiter can cancel it.
                threading.Thread(target=self._run_refresh, daemon=True).start()
            if self._token and now < self._expires_at:
                return self._token
            refresh = self._refresh
        try:
            outcome = await asyncio.wait_for(asyncio.wrap_future(refresh), timeout)
        except TimeoutError:
            message = f"provider {self._provider!r} got no credentials in {timeout:g} s"
            raise OutageError(message) from None
        if isinstance(outcome, EvaluationError):
            raise copy(outcome)  # Else every caller's traceback would pile up on one error.
        return outcome

    def report_accepted(self) -> None:
        self._replace_at = 0.0

    def report_refused(self, token: CloudToken) -> None:
        """Drop a token that was revoked or expired early, unless that has just failed to help."""
        with self._lock:
            if token is self._token and time.time() >= self._replace_at:
                self._expires_at = self._refresh_at = 0.0
                self._replace_at = time.time() + RETRY_SECONDS

    def _run_refresh(self) -> None:
        _is_handling_secrets.set(True)
        outcome: CloudToken | EvaluationError
        try:
            outcome = self._fetch()
        except Exception as error:
            outcome = self._classify(error)
        with self._lock:
            now = time.time()
            if isinstance(outcome, CloudToken):
                self._token = outcome
                self._refresh_at = now + outcome.seconds_left * 0.5
                self._expires_at = now + outcome.seconds_left * 0.9
            else:
                self._refresh_at = now + RETRY_SECONDS
            assert self._refresh
            self._refresh.set_result(outcome)

    def _classify(self, error: Exception) -> EvaluationError:
        """A library's message may hold a secret, so only its class and its code are passed on."""
        who = f"provider {self._provider!r}"
        if isinstance(error, ImportError):
            return SetupError(
                f"{who} needs an extra: pip install 'spanjudge[{self._extra}]'",
                reason="the provider's extra is not installed",
            )
        said = f"{type(error).__name__}: {error}"
        code = _ERROR_CODE.search(said)
        cause = type(error).__name__ + (f", {code[0]}" if code else "")
        if getattr(error, "retryable", False) or _PASSING_FAULT.search(said):
            return OutageError(f"{who} cannot reach the source of its credentials ({cause})")
        return SetupError(
            f"{who} found no working credentials ({cause}); sign in, or give this machine a role",
            reason="the provider has no credentials",
        )
