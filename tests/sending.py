"""Sending from the outbox by hand, and a receiver on loopback that can be made to fail."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest

from spanjudge.config import Topology
from spanjudge.features.feedback.posting import Feedback, post_feedback
from spanjudge.features.status.status import read_status
from spanjudge.sinks.registry import DestinationRegistry
from tests.traffic import trace_id


@pytest.fixture
async def open_destinations():
    """A function that gives the sending side of a process with this topology."""
    opened = []

    async def start(app, **topology):
        opened.append(DestinationRegistry(app.database, Topology(**topology)))
        await opened[-1].register()
        return opened[-1]

    yield start
    for each in opened:
        await each.aclose()


async def deliver(sending):
    await sending.register()
    for relay in sending.relays:
        while await relay.step():
            pass


async def destination_status(app):
    """There must be only one destination."""
    (only,) = (await read_status(app.context)).destinations
    return only


async def say(app, label, trace=1, **more):
    said = {"name": "thumbs", "identifier": "", "annotator_kind": "HUMAN", "label": label} | more
    await post_feedback(app.context, [Feedback("trace", trace_id(trace), said)])


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        request = Received(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        status, text = self.server.answer(request)
        if status == 200:
            self.server.taken.append(request)
        self.send_response(status)
        for header in self.server.headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    """It has `url`, `answer` and `headers` to replace, and `taken`: the requests that got 200."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.url, server.taken = f"http://127.0.0.1:{server.server_port}", []
        server.answer, server.headers = lambda request: (200, ""), {}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
