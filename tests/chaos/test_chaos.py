"""Short trials of the fault suite. `make chaos` runs the long ones."""

import pytest

from tests.chaos import traps
from tests.chaos.budget import BudgetPlan, run_budget_trial
from tests.chaos.cluster import Cluster
from tests.chaos.stages import Embedded
from tests.chaos.trial import Plan, run_trial
from tests.services import skip_if_missing

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


async def test_a_cluster_gets_through_one_fault_of_each_kind(tmp_path):
    plan = Plan(faults=19, spans=8000, seconds=14, rate=0.5, judge_rate=0.2, module=traps.__name__)
    with skip_if_missing():
        report = await run_trial(Cluster, plan, tmp_path)

    assert report.failures == []


async def test_the_oracle_notices_acknowledgements_that_come_before_the_commit(tmp_path):
    broken = {"module": "tests.chaos.early_acks", "only": ("SIGKILL",), "patience": 4}
    report = await run_trial(Embedded, Plan(faults=1, spans=2000, seconds=1, **broken), tmp_path)

    assert any("annotations are missing" in each for each in report.failures)
    assert any("the funnel of span" in each for each in report.failures)


async def test_a_restart_or_a_spell_of_timeouts_wastes_at_most_a_twentieth_of_a_budget(tmp_path):
    report = await run_budget_trial(Embedded, BudgetPlan().scaled(0.07), tmp_path)

    assert report.failures == []
