"""How long a trace or session must go without a new span before its targets are judged."""

from spanjudge.catalog import AttachmentSpec
from spanjudge.catalog.models.attachment import DEFAULT_IDLE

# How often spans may come after a target was taken for quiet, before it must be quiet for longer.
_PAID_RESUMPTIONS = 1
_FREE_RESUMPTIONS = 5


def quiet_period(
    spec: AttachmentSpec, is_whole: bool = True, resumptions: int = 0, *, is_paid: bool = False
) -> float:
    """It doubles for a target that keeps resuming, since each time it is judged again in full."""
    idle = DEFAULT_IDLE[spec.target] if spec.idle is None else spec.idle
    quiet = idle if is_whole else max(idle, spec.root_wait)
    doublings = resumptions - (_PAID_RESUMPTIONS if is_paid else _FREE_RESUMPTIONS)
    return max(quiet, 1) * 2.0**doublings if doublings > 0 else quiet
