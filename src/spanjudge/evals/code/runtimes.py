"""Starts each language's sandbox: Deno for TypeScript, and WebAssembly for Python.

Python's interpreter is built once, and kept in the user's cache.
"""

import hashlib
import logging
import os
import platform
import sys
import time
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from threading import Event, Lock

import platformdirs

from spanjudge.evals.code.program import HEAP_BYTES, MIB, PROCESS_BYTES, Language
from spanjudge.evals.code.worker import (
    POLL_SECONDS,
    ChildProcess,
    SandboxesClosedError,
    SandboxWorker,
    WorkerStoppedError,
)
from spanjudge.evals.errors import SetupError

GUESTS = Path(__file__).with_name("guests")

_DENO_FLAGS = [
    *(f"--no-{each}" for each in ("prompt", "config", "lock", "remote", "npm", "code-cache")),
    *(f"--deny-{each}" for each in ("import", "read", "write", "net", "env", "run", "ffi", "sys")),
    f"--v8-flags=--max-old-space-size={HEAP_BYTES // MIB}",
]
# The worker's memory is only sampled, so a kernel limit backs that up where there is one.
_WITH_LIMITS = f'ulimit -c 0; ulimit -d {2 * PROCESS_BYTES // 1024} 2>/dev/null; exec "$@"'

log = logging.getLogger(__name__)

UNAVAILABLE = "the sandbox could not be started"
_STEP = "step: "
_building = Lock()


def start_worker(language: Language, closed: Event) -> SandboxWorker:
    """Start a worker, which then waits for its source. Raises SetupError."""
    try:
        return _start_python(closed) if language == "python" else _start_deno(closed)
    except (WorkerStoppedError, OSError) as error:
        cause = error.output.strip()[-300:] if isinstance(error, WorkerStoppedError) else ""
        problem = f"the {language} sandbox did not start: {cause or error}"
        raise SetupError(problem, reason=UNAVAILABLE) from None


def _start_python(closed: Event) -> SandboxWorker:
    def start() -> SandboxWorker:
        return SandboxWorker(_start_guest_script("wasm_host.py", [interpreter, HEAP_BYTES], closed))

    interpreter = built_interpreter(closed)
    try:
        return start()
    except WorkerStoppedError as error:
        if "unusable build" not in error.output:
            raise
    # The cached build was damaged, or compiled for another processor.
    interpreter.unlink(missing_ok=True)
    built_interpreter(closed)
    return start()


def _start_deno(closed: Event) -> SandboxWorker:
    from deno import find_deno_bin

    deno = [find_deno_bin(), "run", "--quiet", *_DENO_FLAGS, str(GUESTS / "harness.js")]
    # Deno's caches and web storage need no permission. In a folder that cannot exist, they fail.
    variables = {"DENO_DIR": f"{os.devnull}/deno", "DENO_NO_UPDATE_CHECK": "1", "NO_COLOR": "1"}
    variables["TZ"] = "UTC"
    command = ["/bin/sh", "-c", _WITH_LIMITS, "sh", *deno]
    return SandboxWorker(ChildProcess(command, variables, closed))


def _start_guest_script(script: str, arguments: list[object], closed: Event) -> ChildProcess:
    """Start a script from `guests`, with this interpreter's packages."""
    variables = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    variables["PYTHONPATH"] = os.pathsep.join(str(Path(x).absolute()) for x in sys.path if x)
    command = [sys.executable, "-P", str(GUESTS / script), *map(str, arguments)]
    return ChildProcess(command, variables, closed)


def built_interpreter(closed: Event, on_progress: Callable[[str], object] | None = None) -> Path:
    """Return the compiled interpreter's path, building it if it is missing. Raises SetupError."""
    path = _private_folder() / _file_name()
    while not _building.acquire(timeout=POLL_SECONDS):
        if closed.is_set():
            raise SandboxesClosedError
    try:
        if not path.exists():
            log.info("Building the Python sandbox, once. It takes about half a minute.")
            started = time.monotonic()
            _build(path, closed, on_progress)
            log.info("Built the Python sandbox in %.0f s: %s", time.monotonic() - started, path)
    finally:
        _building.release()
    return path


def _build(path: Path, closed: Event, on_progress: Callable[[str], object] | None) -> None:
    child = _start_guest_script("wasm_build.py", [path], closed)
    unread, last = b"", "it was stopped"
    try:
        while True:
            *lines, unread = (unread + child.poll_pipes()).split(b"\n")
            for line in (each.decode(errors="replace") for each in lines if each.strip()):
                if not line.startswith(_STEP):
                    last = line
                elif on_progress:
                    on_progress(line.removeprefix(_STEP))
    except EOFError:
        if not path.exists():
            problem = f"the Python sandbox could not be built in {path.parent}: {last}"
            raise SetupError(problem, reason=UNAVAILABLE) from None
    finally:
        child.stop()


def _private_folder() -> Path:
    """The cache folder. Its files are run as native code, so no other user may write to it."""
    folder = platformdirs.user_cache_path("spanjudge").absolute() / "sandboxes"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError as error:
        problem = error.strerror
    else:
        if status.st_uid == os.geteuid() and not status.st_mode & 0o022:
            return folder
        problem = "other users can write to it"
    raise SetupError(
        f"the Python sandbox cannot be kept in {folder}: {problem}. "
        "Fix that, or set XDG_CACHE_HOME to a folder of your own",
        reason=UNAVAILABLE,
    )


@cache
def _file_name() -> str:
    recipe = b"".join((GUESTS / name).read_bytes() for name in ("interpreter.py", "sandbox.wit"))
    tools = f"{version('componentize-py')}-{version('wasmtime')}-{platform.machine()}"
    return f"python-{tools}-{hashlib.sha256(recipe).hexdigest()[:12]}.cwasm"
