"""The route that holds an experiment to the gate, for a CI job that cannot reach the database."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query

from spanjudge.access import Permission, needs
from spanjudge.api.parameters import Names, RowId
from spanjudge.features.experiments.results import read_summary
from spanjudge.features.gate.decision import GateRules, decide
from spanjudge.features.gate.formats import junit_of, markdown_of, text_of
from spanjudge.features.gate.of_experiments import baseline_of_experiment, scores_of_experiment
from spanjudge.features.gate.report import GateCheck, report_of
from spanjudge.features.gate.results import ScoreResults
from spanjudge.runtime.context import Context
from spanjudge.runtime.errors import InvalidRequestError


@dataclass(frozen=True)
class GateAnswer:
    passed: bool
    exit_status: int
    """That of `experiment show`: 0 if it passed, 3 for a miss, and 1 if it cannot decide."""
    checks: list[GateCheck]
    text: str
    markdown: str
    junit: str


def gate_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Experiments"])

    @router.get("/experiments/{experiment_id}/gate")
    @needs(Permission.READ, in_any_project=True)
    async def gate_experiment(
        experiment_id: RowId,
        require: Names = None,
        baseline: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
        allow_skipped: Names = None,
        min_scored: Annotated[int | None, Query(ge=1)] = None,
    ) -> GateAnswer:
        """Holds an experiment's results, as they stand, to the gate. A miss is still a 200.

        Read `passed` for the decision. `require` is a requirement such as `NAME>=0.9`, and
        `baseline` is another experiment's id. `allow_skipped` and `min_scored` are as the options
        of `spanjudge experiment show`.
        """
        if not require and baseline is None:
            raise InvalidRequestError("give require, such as NAME>=0.9, or a baseline")
        dataset, earlier = (await read_summary(context.database, experiment_id)).dataset, None
        if baseline is not None:
            earlier = await baseline_of_experiment(context, baseline, dataset, experiment_id)
        rules = GateRules.parse(require or (), earlier, allow_skipped or (), min_scored)
        scores = await scores_of_experiment(context, experiment_id)
        return await asyncio.to_thread(_answer, rules, scores)

    return router


def _answer(rules: GateRules, scores: list[ScoreResults]) -> GateAnswer:
    rules.check_names(scores)
    decision = decide(rules, scores, ())
    status, report = decision.exit_status, report_of(decision)
    texts = (text_of(report), markdown_of(report), junit_of(report))
    return GateAnswer(status == 0, status, report.checks, *texts)
