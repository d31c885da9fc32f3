"""How does source code become an evaluator?"""

import asyncio
import json
import textwrap
from concurrent.futures import Future
from typing import Any

from spanjudge.evals.code.program import (
    MAX_INPUT_BYTES,
    MAX_SOURCE_CHARACTERS,
    MAX_TIMEOUT,
    MIB,
    Language,
    Program,
    Reply,
    SourceError,
    failure_of,
    source_error_of,
)
from spanjudge.evals.code.python_signature import python_parameters
from spanjudge.evals.code.sandboxes import Sandboxes, default_sandboxes
from spanjudge.evals.code.typescript_signature import typescript_parameters
from spanjudge.evals.errors import EvaluationError
from spanjudge.evals.evaluator import Evaluator
from spanjudge.evals.json_values import TooDeepError, as_text, plain
from spanjudge.evals.output import Output
from spanjudge.evals.results import score_of
from spanjudge.evals.score import Score

_PARAMETER_READERS = {"python": python_parameters, "typescript": typescript_parameters}
_TOO_LARGE = "the input is too large for the sandbox"
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class CodeEvaluator(Evaluator):
    """Calls the source's `evaluate` in a sandbox. Making one starts nothing; see `check`."""

    def __init__(
        self,
        name: str,
        source: str,
        language: Language = "python",
        *,
        output: Output | None = None,
        timeout: float = 2,
        endpoint: str | None = None,
        version: int = 1,
        sandboxes: Sandboxes | None = None,
    ) -> None:
        """Raises SourceError, or ValueError for another argument."""
        if language not in _PARAMETER_READERS:
            raise ValueError(f"language must be 'python' or 'typescript', not {language!r}")
        if not 0 < timeout <= MAX_TIMEOUT:
            raise ValueError(f"timeout must be above 0 and at most {MAX_TIMEOUT:g} seconds")
        source = _tidy(source)
        self.name = name
        self.version = version
        self.output = output
        self.direction = output.direction if output else None
        self.parameters = _PARAMETER_READERS[language](source)
        self._program = Program(name, version, language, source, timeout)
        self._endpoint = endpoint
        self._sandboxes = sandboxes or default_sandboxes()

    async def check(self) -> None:
        """Load the source, as before saving it. An endpoint is not called.

        Raises SourceError, or SetupError if there is no sandbox or endpoint to run it in.
        """
        if self._endpoint is not None:
            self._sandboxes.endpoint(self._endpoint)
            return
        reply = await asyncio.wrap_future(self._sandboxes.submit(self._program, b"null", None))
        if "result" not in reply:
            raise source_error_of(reply, self._program)

    def _evaluate(self, arguments: dict[str, Any]) -> list[Score]:
        return self._scores_in(self._submit(arguments).result())

    async def _async_evaluate(self, arguments: dict[str, Any]) -> list[Score]:
        return self._scores_in(await asyncio.wrap_future(self._submit(arguments)))

    def _submit(self, arguments: dict[str, Any]) -> Future[Reply]:
        # A default is left to the code, since it may be any expression.
        given = {
            name: value
            for name, value in arguments.items()
            if value is not self.parameters[name].default
        }
        try:
            request = _encode(plain(given)).encode()
        except TooDeepError as error:
            raise EvaluationError(f"an argument {error}", reason=_TOO_LARGE) from None
        if len(request) > MAX_INPUT_BYTES:
            problem = f"the arguments are larger than {MAX_INPUT_BYTES // MIB} MiB"
            raise EvaluationError(problem, reason=_TOO_LARGE)
        return self._sandboxes.submit(self._program, request, self._endpoint)

    def _scores_in(self, reply: Reply) -> list[Score]:
        if "result" not in reply:
            raise failure_of(reply, self._program)
        return [score_of(self.name, reply["result"])]


def _tidy(source: str) -> str:
    """Undoes what an editor or an indented string adds, keeping the line numbers."""
    if len(source) > MAX_SOURCE_CHARACTERS:
        raise SourceError(f"the source is longer than {MAX_SOURCE_CHARACTERS:,} characters")
    source = as_text(source).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in source:
        line = source.count("\n", 0, source.index("\0")) + 1
        raise SourceError("the source holds a null character", source.replace("\0", ""), line)
    return textwrap.dedent(source) if source.lstrip("\n").startswith((" ", "\t")) else source
