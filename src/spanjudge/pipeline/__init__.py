"""The way of a span: intake stores it, readiness waits for quiet, and the runner judges."""

from spanjudge.pipeline.deciding.readiness import Readiness
from spanjudge.pipeline.receiving.delivery import Delivery, KafkaPlace
from spanjudge.pipeline.receiving.intake import Intake
from spanjudge.pipeline.running import Runner
from spanjudge.pipeline.wiring import Pipeline, open_pipeline

__all__ = ["Delivery", "Intake", "KafkaPlace", "Pipeline", "Readiness", "Runner", "open_pipeline"]
