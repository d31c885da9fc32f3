"""Deterministic sampling of targets. The formula is public, and never changes."""

from hashlib import sha256
from math import nextafter

_JUST_BELOW_ONE = nextafter(1.0, 0.0)


def rho(cohort: str, target_id: str) -> float:
    """Hashes a target into [0, 1). The target is in the sample if this is below the rate.

    `target_id` is the lower-case hex trace id for spans and traces, and the session id otherwise.
    """
    digest = sha256(f"{cohort}:{target_id}".encode(errors="surrogatepass")).digest()
    # The highest thousand values would round up to 1.0, and a rate of 1 must take them too.
    return min(int.from_bytes(digest[:8], "big") / 2**64, _JUST_BELOW_ONE)
