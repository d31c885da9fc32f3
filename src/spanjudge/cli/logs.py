"""Sets up logging so that no span content and no secret is logged, whoever writes the record.

An exception's message may quote a span, so only its type and its frames are logged. A library may
put anything into a message, so its values are left out.
"""

import errno
import json
import logging
import os
import re
import sys
import threading
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, SecretStr

from spanjudge.cli.terminal import printable
from spanjudge.config import Topology
from spanjudge.evals.judges.credential_scrubbing import Redactor

logger = logging.getLogger(__name__)

# In an outage they log a traceback for every attempt. spanjudge says what is wrong in one line.
_NOISY_LIBRARIES = ("aiokafka", "faust", "mode", "sqlalchemy")
_TRUSTED_LOGGERS = ("spanjudge", "uvicorn.error")
_SECRET_VARIABLE = re.compile(r"(_KEY|_TOKEN|PASSWORD)$")
_PASSWORD_IN_URL = re.compile(r"(://[^\s/:@]*:)[^\s/]+@")
_SHORTEST_SECRET = 16
"""A short password may be an ordinary word, such as the database's name, so it is not hidden.
spanjudge's own messages never include a password.
"""


def start_logging(topology: Topology | None = None, level: int | None = None) -> None:
    settings = (topology or Topology()).logs
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(settings.format == "json", _secrets(topology)))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("spanjudge").setLevel(level or settings.level.upper())
    for name in _NOISY_LIBRARIES:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    if handler in logging.root.handlers:  # Else the process is another program's, as in a test.
        logging.captureWarnings(True)
        sys.excepthook = lambda _, error, __: _log_uncaught(error)
        threading.excepthook = lambda caught: _log_uncaught(caught.exc_value)
        sys.unraisablehook = lambda caught: _log_uncaught(caught.exc_value)


def _log_uncaught(error: BaseException | None) -> None:
    logger.critical("an unexpected fault; please report it", exc_info=error)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool, secrets: list[str]) -> None:
        super().__init__()
        self._as_json = as_json
        self._redactor = Redactor(secrets)

    def format(self, record: logging.LogRecord) -> str:
        message = _PASSWORD_IN_URL.sub(r"\1[hidden]@", self._redactor.redact(_message_of(record)))
        error = record.exc_info[1] if record.exc_info else None
        frames = "".join(_frames(error, set())).rstrip()
        if not self._as_json:
            line = f"{self.formatTime(record)} {record.levelname} {printable(message)}"
            return f"{line}\n{frames}" if frames else line
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": message,
        }
        fields |= {x: getattr(record, x) for x in ("project", "attachment") if hasattr(record, x)}
        if error:
            fields |= {"error": type(error).__name__, "traceback": frames}
        return json.dumps(fields)


def _message_of(record: logging.LogRecord) -> str:
    if record.name.startswith(_TRUSTED_LOGGERS):
        return record.getMessage().strip()
    # With no arguments, its values may be in the text already.
    template = f": {record.msg}" if record.args else ""
    return f"{record.name} logged this at {record.filename}:{record.lineno}{template}"


def _frames(error: BaseException | None, seen: set[int]) -> Iterator[str]:
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    yield from _frames(error.__cause__ or error.__context__, seen)
    for each in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
        yield from _frames(each, seen)
    yield "Traceback (most recent call last):\n"
    yield from traceback.format_tb(error.__traceback__)
    number = error.errno if isinstance(error, OSError) else None
    cause = f": {errno.errorcode[number]}" if number and number in errno.errorcode else ""
    yield f"{type(error).__module__}.{type(error).__qualname__}{cause}\n".removeprefix("builtins.")


def _secrets(topology: Topology | None) -> list[str]:
    variables = (value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))
    return [each for each in (*_secrets_in(topology), *variables) if len(each) >= _SHORTEST_SECRET]


def _secrets_in(value: Any) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, BaseModel | dict):
        for each in dict(value).values():
            yield from _secrets_in(each)
