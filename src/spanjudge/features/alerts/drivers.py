"""Finds the strongest driver for an alert's message, unless that would hold up the alert."""

import asyncio
import logging
import time

from spanjudge.catalog.models import AlertSpec
from spanjudge.features.insights.why import WhyQuery, strongest_driver
from spanjudge.runtime.context import Context
from spanjudge.store.columns import utc

logger = logging.getLogger(__name__)

SEARCH_SECONDS = 3
"""What all the alerts that fire at one check may spend on drivers together."""


async def driver_sentence(
    context: Context, spec: AlertSpec, since: float, now: float, deadline: float
) -> str:
    """Returns what to add to the summary, or nothing. It never raises.

    The sentence names no person, since erasing does not reach an alert's history or a webhook.
    `deadline` is by the monotonic clock.
    """
    try:
        query = WhyQuery(
            name=spec.watch,
            since=utc(since),
            until=utc(now + 1),
            baseline_since=utc(since - spec.window_seconds),
            label=spec.label or "",
            bad="low" if spec.is_downward else "high",
            where=spec.slice,
        )
        async with asyncio.timeout(deadline - time.monotonic()):
            driver = await strongest_driver(context, spec.project, query)
    except Exception as error:  # The alert matters more than its driver.
        logger.warning("the alert %r names no driver: %s", spec.name, type(error).__name__)
        return ""
    # What has not changed does not explain why the alert fired just now.
    is_news = driver and (driver.change != "unchanged" or spec.threshold is not None)
    return f" {driver.anonymous_sentence}" if driver and is_news else ""
