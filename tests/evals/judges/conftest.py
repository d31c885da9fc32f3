import pytest

from spanjudge.evals import LLM, Provider, create_classifier
from spanjudge.evals.judges import llm

KEY = "sk-test-0123456789abcdef"


class Ledger:
    """A meter that keeps what it is told, and refuses calls past `calls_allowed`."""

    def __init__(self):
        self.reserved = []
        self.settled = []
        self.calls_allowed = 1_000_000

    async def reserve(self, worst):
        if len(self.reserved) >= self.calls_allowed:
            raise PermissionError("over budget")
        self.reserved.append(worst)

    async def confirm(self):
        pass

    def settle(self, worst, actual):
        assert worst in self.reserved
        self.settled.append(actual)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(llm, "RETRY_WAITS", (0, 0, 0))


@pytest.fixture
def meter():
    return Ledger()


@pytest.fixture
async def make_provider(provider_server):
    made = []

    def make(kind="compatible", **settings):
        defaults = {"base_url": provider_server.url, "api_key": KEY, "prices": {"m": (1, 2)}}
        made.append(Provider("test", kind, **defaults | settings))
        return made[-1]

    yield make
    for provider in made:
        await provider.aclose()


@pytest.fixture
def make_judge(make_provider):
    def make(template="<answer>\n{{output}}\n</answer>", *, provider=None, llm=None, **options):
        llm = llm or LLM(provider or make_provider(), "m")
        return create_classifier("quality", template, llm, {"good": 1, "bad": 0}, **options)

    return make


@pytest.fixture
def judge(make_judge):
    return make_judge(direction="maximize")
