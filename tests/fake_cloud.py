"""Bedrock, Vertex, Azure and Anthropic on loopback, with the servers that give out their tokens.

It checks each call's token or signature, and refuses what the Messages API refuses. The makers'
real libraries are pointed at it, and kept from every other address.
"""

import asyncio
import hashlib
import hmac
import json
import re
import socket
import time
from datetime import UTC, datetime
from functools import cache
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from aiohttp import web

from spanjudge.evals.judges import cloud_credentials
from tests.fake_provider import Answer, FakeProvider, Received, completion

LIFETIME = 3600
VERDICT = {"explanation": "Because.", "label": "good"}
_MESSAGES_FIELDS = {
    *("anthropic_version", "inference_geo", "max_tokens", "messages", "model", "output_config"),
    *("service_tier", "speed", "stop_sequences", "system", "temperature", "thinking"),
    *("tool_choice", "tools", "top_p"),
}


def message(*blocks, stop_reason="end_turn", usage=None, **fields):
    """A reply of the Messages API. A block may be given as its text."""
    content = [{"type": "text", "text": x} if isinstance(x, str) else x for x in blocks]
    usage = {"input_tokens": 100, "output_tokens": 20, **(usage or {})}
    body = {"type": "message", "content": content, "stop_reason": stop_reason, "usage": usage}
    return Answer(body | fields)


def anthropic_error(status, kind, text, headers=None, **fields):
    body = {"type": "error", "error": {"type": kind, "message": text, **fields}}
    return Answer(body, status, headers or {})


def aws_error(status, kind, text):
    return Answer({"message": text}, status, {"x-amzn-ErrorType": kind})


def google_error(status, kind, text):
    return Answer([{"error": {"code": status, "message": text, "status": kind}}], status)


def _usual_answer(request):
    body, verdict = request.body, dict(VERDICT)
    if labels := re.findall(r'\\n- \\"(\w+)\\"', json.dumps(body["messages"])):
        verdict["label"] = labels[0]
    if not body["messages"]:
        return anthropic_error(400, "invalid_request_error", "at least one message is required")
    if request.path.endswith("/chat/completions"):
        return completion(json.dumps(verdict))
    if problem := _problem_with(request):
        return anthropic_error(400, "invalid_request_error", problem)
    if "tools" in body:
        call = {"type": "tool_use", "id": "toolu_1", "name": "verdict", "input": verdict}
        return message(call, stop_reason="tool_use")
    return message({"type": "thinking", "thinking": '{"label": "bad"}'}, json.dumps(verdict))


def _problem_with(request):
    body, is_direct = request.body, request.path.endswith("/messages")
    unknown = body.keys() - (_MESSAGES_FIELDS - {"anthropic_version" if is_direct else "model"})
    blocks = [block for each in body["messages"] for block in each["content"]]
    checks = {
        f"{unknown}: Extra inputs are not permitted": not unknown,
        "max_tokens: Field required": "max_tokens" in body,
        "no version": "anthropic-version" in request.headers or "anthropic_version" in body,
        "unexpected role": {x["role"] for x in body["messages"]} <= {"user", "assistant"},
        "blank text": all(x["type"] == "image" or x["text"].strip() for x in blocks),
        "no ranges": not re.search(r'"m..imum": \d', json.dumps(body.get("output_config"))),
    }
    return next((problem for problem, holds in checks.items() if not holds), None)


class FakeCloud(FakeProvider):
    def __init__(self):
        super().__init__()
        self.respond = _usual_answer
        self.ahead = 0
        """Seconds by which its clock, and that of the credentials in this process, is moved."""
        self.tokens = {}
        """Each token that it gave out, with its expiry."""
        self.token_requests = []
        self.token_answer = None
        """An Answer for the token servers to give in place of a token."""
        self.refused = 0

    def now(self):
        return time.time() + self.ahead

    def revoke_all(self):
        self.tokens = dict.fromkeys(self.tokens, 0)

    async def _start(self):
        app = web.Application()
        app.router.add_route("*", "/tokens/{cloud}{rest:.*}", self._token)
        app.router.add_post("/{path:.*(completions|/invoke|:rawPredict|/messages)}", self._call)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _token(self, request):
        self.token_requests.append(dict(request.query))
        await self._open.wait()
        if answer := self.token_answer:
            return _response(answer)
        token, expiry = f"SECRET/token+{len(self.tokens)}", self.now() + LIFETIME
        self.tokens[token] = expiry
        if request.match_info["cloud"] == "google":
            return web.json_response({"access_token": token, "expires_in": LIFETIME + self.ahead})
        if request.match_info["cloud"] == "azure":
            return web.json_response({"access_token": token, "expires_on": str(int(expiry))})
        return web.Response(
            text="<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>"
            "<AccessKeyId>ASIASECRETID</AccessKeyId><SecretAccessKey>SECRET-key</SecretAccessKey>"
            f"<SessionToken>{token}</SessionToken>"
            f"<Expiration>{datetime.fromtimestamp(expiry, UTC).isoformat()}</Expiration>"
            "</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
        )

    async def _call(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        content, authorization = await request.read(), headers.get("authorization", "")
        token = headers.get("x-amz-security-token") or authorization.removeprefix("Bearer ")
        is_signed = authorization.startswith("AWS4")
        if is_signed and not authorization.endswith(_signature(request.raw_path, headers, content)):
            return _response(aws_error(403, "InvalidSignatureException", "It does not match."))
        if self.tokens.get(token, float("inf")) < self.now():
            self.refused += 1
            text = "The security token included in the request is expired"
            return _response(aws_error(403 if is_signed else 401, "ExpiredTokenException", text))
        received = Received(request.path, dict(request.query), headers, json.loads(content))
        self.requests.append(received)
        answer = self._script.popleft() if self._script else self.respond
        await asyncio.sleep(self.delay)
        return _response(answer(received) if callable(answer) else answer)


def _response(answer):
    if isinstance(answer.body, str):
        return web.Response(text=answer.body, status=answer.status)
    return web.json_response(answer.body, status=answer.status, headers=answer.headers)


def _signature(path, headers, content):
    """Signature Version 4, of the request as it arrived."""

    def digest(data):
        return hashlib.sha256(data).hexdigest()

    scope, names = re.search(r"=\w+/(\S+), SignedHeaders=(\S+),", headers["authorization"]).groups()
    signed = "".join(f"{name}:{headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", quote(path), "", signed, names, digest(content)])
    to_sign = "\n".join(
        ["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, digest(canonical.encode())]
    )
    key = b"AWS4SECRET-key"
    for part in [*scope.split("/"), to_sign]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


@cache
def _private_key():
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 1024)
    return key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())


@pytest.fixture
def cloud(monkeypatch, tmp_path):
    """This process is a pod with an AWS role, a Google service account and an Azure identity."""
    resolve, other_hosts = socket.getaddrinfo, []

    def only_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            other_hosts.append(host)
            raise socket.gaierror
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    with FakeCloud() as server:
        account = {"type": "service_account", "client_email": "judge@example.com"}
        account |= {"private_key": _private_key().decode(), "project_id": "acme"}
        account |= {"token_uri": f"{server.url}/tokens/google"}
        (tmp_path / "account.json").write_text(json.dumps(account))
        (tmp_path / "web-identity").write_text("SECRET-web-identity")
        variables = {
            "NO_PROXY": "127.0.0.1",
            "AWS_CONFIG_FILE": tmp_path / "aws-config",
            "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "aws-credentials",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"{server.url}/tokens/aws",
            "AWS_MAX_ATTEMPTS": "1",
            "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/judge",
            "AWS_WEB_IDENTITY_TOKEN_FILE": tmp_path / "web-identity",
            "GOOGLE_APPLICATION_CREDENTIALS": tmp_path / "account.json",
            "CLOUDSDK_CONFIG": tmp_path / "gcloud",
            "NO_GCE_CHECK": "true",
            "GCE_METADATA_HOST": server.url.removeprefix("http://"),
            "GCE_METADATA_IP": server.url.removeprefix("http://"),
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "IDENTITY_ENDPOINT": f"{server.url}/tokens/azure",
            "IDENTITY_HEADER": "SECRET-identity-header",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(cloud_credentials, "time", SimpleNamespace(time=server.now))
        yield server
    assert other_hosts == []
