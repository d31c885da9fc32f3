"""The errors that an evaluation can raise. The class tells the runner what to do next.

Messages are shown to users and may be logged, so they quote no secret and no span content.
"""

BLOCKED = "the provider blocked the content"
"""The reason of a run that a content filter stopped, or that the model refused to judge.

Such inputs are the likeliest to be harmful, so a rate without them reads too low.
"""


class EvaluationError(Exception):
    """The input can never be evaluated, so a retry is useless."""

    may_be_billed = False
    """Whether the provider may charge for the call, although it gave no usable reply."""

    def __init__(self, message: str, *, reason: str | None = None, detail: str = "") -> None:
        super().__init__(message)
        self.reason = reason or "the evaluator could not judge the input"
        """One of a few fixed phrases. Funnels count runs by it."""
        self.detail = detail
        """A judge's reply or a traceback. It may quote the input, so it is never logged."""


class MissingArgumentError(EvaluationError):
    """A required parameter has no value. `source` is the key or path that should have had one."""

    def __init__(self, message: str, source: str) -> None:
        super().__init__(message)
        self.source = source


class FlakyError(EvaluationError):
    """The attempt failed, perhaps because of this input. The run gets a few more attempts."""


class NotApplicableError(EvaluationError):
    """The evaluator does not apply to this input, so the run is skipped.

    Funnels count skipped runs by the message, so it is a fixed phrase, and the default `reason`.
    """

    def __init__(self, message: str, *, reason: str | None = None, detail: str = "") -> None:
        super().__init__(message, reason=reason or message, detail=detail)


class OutageError(EvaluationError):
    """A provider or endpoint is down or rate-limited. The run waits, and loses no attempt."""

    may_be_caused_by_input = False
    """True for a timeout or a crash, which a single input can also cause."""

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message, reason="the provider was unavailable")
        self.retry_after = retry_after


class SetupError(EvaluationError):
    """A key, model or quota is wrong for every input. The attachment pauses until it is fixed."""
