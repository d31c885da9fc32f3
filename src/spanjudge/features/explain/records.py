"""What is shown of a run?"""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from spanjudge.store.engine.runs import RunStatus
from spanjudge.store.engine.targets import TargetType


@dataclass(frozen=True)
class RunRecord:
    id: int
    target_type: TargetType
    trace_id: str | None
    span_id: str | None
    session_id: str | None
    revision: int
    status: RunStatus
    attempts: int
    reason: str | None
    error: str | None
    label: str | None
    score: float | None
    reused: bool
    attachment_version: int
    evaluator: str | None
    evaluator_version: int | None
    prompt_version: int | None
    sampling_rate: float
    calls: int | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    judge_trace_id: str | None
    queued_at: datetime
    finished_at: datetime | None

    @classmethod
    def of(cls, row: dict[str, Any]) -> "RunRecord":
        row = row | {"status": RunStatus(row["status"])}
        return cls(**{each.name: row[each.name] for each in fields(cls)})
