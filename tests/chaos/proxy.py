"""A TCP proxy on loopback, whose connections can be cut or slowed."""

import asyncio
from collections import deque
from contextlib import suppress
from functools import partial

from devtools.ports import LOOPBACK, free_port

_SLOW_SECONDS = 4


class Proxy:
    def __init__(self, target_port, port=None):
        self.port = port or free_port()
        self.url = f"http://{LOOPBACK}:{self.port}"
        self._target_port = target_port
        self._ends = set()
        self.is_refusing = False
        """While true, new connections are closed at once."""
        self.delay = 0
        """The seconds for which data is held back. It arrives even if its sender has gone."""

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _End(self), LOOPBACK, self.port)
        return self

    async def __aexit__(self, *_exception):
        self._server.close()
        self.reset()

    def reset(self):
        """Both sides see their connections break."""
        for end in list(self._ends):
            end.transport.abort()

    async def refuse(self, seconds):
        self.is_refusing = True
        self.reset()
        await asyncio.sleep(seconds)
        self.is_refusing = False

    async def slow_down(self, delay):
        self.delay = delay
        await asyncio.sleep(_SLOW_SECONDS)
        self.delay = 0

    def silence(self):
        """Today's connections go half-open: nothing passes, not even a close. New ones work."""
        for end in self._ends:
            end.is_silent = True


class _End(asyncio.Protocol):
    def __init__(self, proxy, peer=None):
        self._proxy = proxy
        self.peer = peer
        self.is_silent = False

    def connection_made(self, transport):
        self.transport = transport
        self._proxy._ends.add(self)
        self._early = []
        self._held = deque()
        if self.peer is None and self._proxy.is_refusing:
            transport.abort()
        elif self.peer is None:
            self._dialling = asyncio.create_task(self._dial())

    async def _dial(self):
        with suppress(OSError):
            _, self.peer = await asyncio.get_running_loop().create_connection(
                lambda: _End(self._proxy, self), LOOPBACK, self._proxy._target_port
            )
            self.peer.transport.writelines(self._early or [b""])
        if self.peer is None:
            self.transport.abort()
        elif self.transport.is_closing():
            self.peer.transport.close()

    def data_received(self, data):
        self._in_order(partial(self._pass_on, data))

    def connection_lost(self, _error):
        self._proxy._ends.discard(self)
        self._in_order(self._close_peer)

    def _in_order(self, act):
        if not self._proxy.delay and not self._held:
            return act()
        self._held.append(act)
        return asyncio.get_running_loop().call_later(self._proxy.delay, self._release_one)

    def _release_one(self):
        self._held.popleft()()

    def _pass_on(self, data):
        if self.peer is None:
            self._early.append(data)
        elif not self.is_silent and not self.peer.transport.is_closing():
            self.peer.transport.write(data)

    def _close_peer(self):
        if self.peer and not self.is_silent:
            self.peer.transport.close()
