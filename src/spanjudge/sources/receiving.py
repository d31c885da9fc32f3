"""What do the two OTLP receivers answer when a request is stored?"""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from spanjudge.engine.intake.delivery import Delivery

# Clients retry only some codes, and drop their spans on any other. So every failure that is not
# the sender's fault is reported as one that passes.
CANNOT_STORE = "spanjudge cannot store spans just now; send them again"
NO_ROOM = "spanjudge has more spans in hand than limits.intake_bytes allows; send these again"


def response_to(delivery: Delivery) -> ExportTraceServiceResponse:
    response = ExportTraceServiceResponse()
    if rejections := delivery.split.rejections:
        response.partial_success.rejected_spans = sum(each.spans for each in rejections)
        response.partial_success.error_message = f"kept as dead letters: {rejections[0].reason}"
    return response
