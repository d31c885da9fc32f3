"""Why can an evaluation give no score? Each class tells the runner what to do next.

Messages are shown to users and may be logged, so they quote no secret and no span content.
"""

BLOCKED = "the provider blocked the content"
"""The reason of a run that a content filter stopped, or that the model refused to judge.

Such inputs are the likeliest to be harmful, so a rate without them reads too low.
"""


class EvaluationError(Exception):
    """This input can never be judged, so a retry is useless."""

    may_be_billed = False
    """Whether the provider may have done the work, though no reply came of it."""

    def __init__(self, message: str, *, reason: str | None = None, detail: str = "") -> None:
        super().__init__(message)
        self.reason = reason or "the evaluator could not judge the input"
        """One of a few fixed phrases, by which funnels count."""
        self.detail = detail
        """A judge's reply or a traceback. It may quote the input: it is stored, never logged."""


class FlakyError(EvaluationError):
    """This attempt failed, perhaps because of this input. It gets a few more."""


class NotApplicableError(EvaluationError):
    """The evaluator has nothing to say about this input, so the run is skipped."""


class OutageError(EvaluationError):
    """A provider or endpoint is down or rate-limited. The run waits, and loses no attempt."""

    may_be_the_input = False
    """A timeout or a crash, which one input can cause as well as a provider's trouble."""

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message, reason="the provider was unavailable")
        self.retry_after = retry_after


class SetupError(EvaluationError):
    """A key, model or quota is wrong for every input. The attachment pauses until it is mended."""
