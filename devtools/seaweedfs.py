"""A throwaway S3 server."""

import json
import secrets
import signal
import time
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from devtools import tools
from devtools.commands import last_lines
from devtools.errors import DevtoolsError
from devtools.ports import LOOPBACK, free_port
from devtools.server import Server

_PARTS = ("master", "volume", "filer", "s3")
_WRITE_ATTEMPTS = 60


class SeaweedFS(Server):
    """Serves `bucket` at `endpoint`. The key `reader` has the same secret, and may only read.

    Its first start takes 12 s, in which it only waits, and a restart takes 2 s.
    """

    name = "seaweedfs"
    ready_message = "Start Seaweed S3 API Server"
    stop_signal = signal.SIGKILL  # It loses no object, and an orderly stop takes many seconds.
    bucket = "spans"

    def __init__(self) -> None:
        self._program = tools.find_seaweedfs()
        super().__init__()
        self._ports = {part + kind: free_port() for part in _PARTS for kind in ("", ".grpc")}
        self.port = self._ports["s3"]
        self.endpoint = f"http://{LOOPBACK}:{self.port}"
        self.access_key_id = "spanjudge"
        self.secret_access_key = secrets.token_hex(12)

    def topology(self, prefix: str, **settings: Any) -> dict[str, Any]:
        """The keys of a topology. Without credentials, a client would ask the cloud for some."""
        given = {
            "endpoint": self.endpoint,
            "access_key_id": self.access_key_id,
            "secret_access_key": self.secret_access_key,
        }
        url = f"s3://{self.bucket}/{prefix}"
        return {"spans_url": url, "spans_store": given | settings}

    def _initialise(self) -> None:
        rights = {self.access_key_id: ["Read", "Write", "List"], "reader": ["Read", "List"]}
        identities = [
            {
                "name": key,
                "credentials": [{"accessKey": key, "secretKey": self.secret_access_key}],
                "actions": actions,
            }
            for key, actions in rights.items()
        ]
        (self.directory / "s3.json").write_text(json.dumps({"identities": identities}))

    def _command(self) -> list[str | Path]:
        return [
            *(self._program, "-logtostderr", "server", "-dir=.", "-s3", "-s3.config=s3.json"),
            *(f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", "-master.telemetry=false"),
            *(f"-{part}.port={self._ports[part]}" for part in _PARTS),
            *(f"-{part}.port.grpc={self._ports[f'{part}.grpc']}" for part in _PARTS),
            *("-s3.port.iceberg=0", "-s3.iam=false"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            *("-master.volumeSizeLimitMB=1024", "-volume.max=32", "-volume.minFreeSpace=0"),
            *("-master.raftHashicorp", "-master.electionTimeout=300ms"),
            "-master.heartbeatInterval=100ms",
        ]

    def _popen_options(self) -> dict[str, Any]:
        # Any WEED_* variable would be read as a flag, and any AWS_* one as a login.
        return {"env": {"HOME": str(self.directory)}, "cwd": self.directory}

    def _wait_until_ready(self) -> None:
        super()._wait_until_ready()
        for _ in range(_WRITE_ATTEMPTS):  # The first write makes the bucket and its volumes.
            with closing(HTTPConnection(LOOPBACK, self._ports["filer"])) as filer:
                filer.request("PUT", f"/buckets/{self.bucket}/ready", b"ready")
                if filer.getresponse().status == HTTPStatus.CREATED:
                    return
            time.sleep(0.5)
        raise DevtoolsError(f"{self.name} takes no write:\n{last_lines(self.log)}")
