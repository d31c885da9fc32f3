"""Today's spending on models, by the account that pays for it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from spanjudge.catalog import BudgetSpec, CatalogSnapshot
from spanjudge.catalog.attachments import describe_budget
from spanjudge.catalog.limits import ProjectLimits
from spanjudge.engine.runner.budgets.pacing import budget_owner
from spanjudge.store import Transaction
from spanjudge.store.engine import spending
from spanjudge.store.engine.spending import Amount, Balance
from spanjudge.store.features import account_names, experiments

AccountKind = Literal["project", "attachment", "previews", "experiments", "themes", "removed"]

_FOR_EACH_PROJECT: tuple[tuple[AccountKind, str, str], ...] = (
    ("previews", "previews of unsaved judges", spending.PREVIEWS_PREFIX),
    ("experiments", "experiments", account_names.SHARED_BUDGET_PREFIX),
)


@dataclass(frozen=True)
class AccountStatus:
    kind: AccountKind
    name: str
    """For an attachment, `PROJECT/NAME`. Its account pays for its shadow and its previews too.

    That of a project which the topology limits is a total, so it repeats what others have.
    """
    spent: Amount
    unknown: Amount
    """The part of `spent` that is the worst case of calls whose outcome is unknown."""
    in_flight: Amount
    """The worst case of the calls under way, which is reserved and not yet in `spent`."""
    budget: BudgetSpec | None
    """Null for themes, and where the budget differs from call to call."""
    project: str | None = None
    """Null if projects share the account."""

    @property
    def limit(self) -> str:
        return describe_budget(self.budget) if self.budget else ""


def project_account(limits: ProjectLimits, today: Mapping[str, Balance]) -> AccountStatus | None:
    """None unless the topology gives the project a budget."""
    if limits.budget is None:
        return None
    total = today.get(spending.account_of_project(limits.project), Balance())
    amounts = (total.spent, total.spent_unknown, total.reserved)
    name = f"all of {limits.project}"
    return AccountStatus("project", name, *amounts, limits.budget, limits.project)


async def read_accounts(
    tx: Transaction,
    catalog: CatalogSnapshot,
    today: Mapping[str, Balance],
    limits: Iterable[ProjectLimits],
) -> list[AccountStatus]:
    """Returns every limited project's and judge's account, and any other that was used today.

    Call `attachment_statuses` first, which works out the judges' budgets off the event loop.
    """
    balances = {key: x for key, x in today.items() if not key.startswith(spending.PROJECT_PREFIX)}
    accounts = [total for each in limits if (total := project_account(each, today))]

    def add(
        kind: AccountKind,
        name: str,
        budget: BudgetSpec | None,
        *keys: str,
        project: str | None = None,
    ) -> None:
        own = [balances.pop(key) for key in keys if key in balances]
        if own or kind == "attachment":
            spent = sum((each.spent for each in own), Amount())
            unknown = sum((each.spent_unknown for each in own), Amount())
            in_flight = sum((each.reserved for each in own), Amount())
            accounts.append(AccountStatus(kind, name, spent, unknown, in_flight, budget, project))

    for key, judge in catalog.by_id.items():
        if judge.budget and budget_owner(judge, catalog) is judge:
            name = f"{judge.spec.project}/{judge.spec.name}"
            add(
                "attachment",
                name,
                judge.budget,
                spending.account_of(key),
                project=judge.spec.project,
            )
    for kind, title, prefix in _FOR_EACH_PROJECT:
        for account in sorted(each for each in balances if each.startswith(prefix)):
            project = account.removeprefix(prefix) or None
            add(kind, f"{title} in {project}" if project else title, None, account, project=project)
    prefix = account_names.OWN_BUDGET_PREFIX
    for number in sorted(int(x.removeprefix(prefix)) for x in balances if x.startswith(prefix)):
        found = await experiments.newest(tx, id=number)
        budget = BudgetSpec(**found[0].budget) if found and found[0].budget else None
        project = found[0].project if found else None
        add("experiments", f"experiment {number}", budget, f"{prefix}{number}", project=project)
    add("themes", "themes", None, account_names.THEMES)
    add("removed", "removed judges", None, *balances)
    return accounts
