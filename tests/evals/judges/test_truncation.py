import random
import re

import pytest

from spanjudge.evals import EvaluationError
from spanjudge.evals.judges.chat import likely_tokens
from tests.fake_provider import error, first_label, verdict

NOTE = re.compile(r"\n\[\.\.\. ([\d,]+) characters left out here for length \.\.\.\]\n")
LONG = "START " + "filler " * 50_000 + "END"


async def test_a_long_text_loses_its_middle_and_the_score_says_so(make_judge, provider_server):
    judge = make_judge("Q: {{input}}\n<answer>{{output}}</answer>")
    [score] = await judge.async_evaluate({"input": "Short?", "output": LONG})
    text = provider_server.requests[0].text
    assert text.startswith("Q: Short?\n<answer>START ")
    assert "END</answer>" in text
    assert 31_900 < likely_tokens(text) <= 32_000
    dropped = int(NOTE.search(text)[1].replace(",", ""))
    cut = {"characters": len(LONG), "dropped_characters": dropped, "dropped_items": 0}
    assert score.metadata["cut"] == {"output": cut}


def test_a_conversation_loses_whole_turns_from_its_middle(make_judge):
    turns = [f"user: question {n}\nassistant: {'word ' * 20}{n}.\n" for n in range(100)]
    [message], cut = make_judge("<c>{{c}}</c>", max_input_tokens=500).render({"c": "".join(turns)})
    before, _, after = NOTE.split(message.content.split("<c>")[1].split("</c>")[0])
    head, tail = before.count("user:"), after.count("user:")
    assert (before, after) == ("".join(turns[:head]), "".join(turns[-tail:]))
    assert min(head, tail) > 3
    assert cut["c"]["dropped_items"] == 100 - head - tail


@pytest.mark.parametrize("template", ["{{docs}}", "{{#docs}}{{id}}{{end}}{{/docs}}"])
def test_a_list_loses_whole_items(make_judge, template):
    docs = [{"id": f"({n}", "end": f"{'x' * 50})"} for n in range(1000)]
    [message], cut = make_judge(template, max_input_tokens=500).render({"docs": docs})
    kept = re.findall(r"\((\d+)\D*x{50}\)", message.content)
    assert (kept[0], kept[-1]) == ("0", "999")
    assert len(kept) + cut["docs"]["dropped_items"] == 1000


def test_only_what_the_prompt_shows_counts(make_judge):
    assert not make_judge("{{meta.tier}}").render({"meta": {"tier": "gold", "log": LONG}}).cut


def test_a_prompt_that_leaves_no_room_is_refused(make_judge):
    with pytest.raises(EvaluationError, match="leaves no room"):
        make_judge("Read this. " * 200 + "{{a}}", max_input_tokens=500).render({"a": "x"})


def test_whatever_is_cut_fits_and_its_account_adds_up(make_judge):
    rng = random.Random(0)

    def text():
        return rng.choice(["a", "я", "漢", "🙂", "a漢"]) * int(10 ** rng.uniform(0, 3.5))

    for _ in range(150):
        limit = rng.randint(300, 3000)
        judge = make_judge("<v>{{a}}</v><v>{{b}}</v>", max_input_tokens=limit)
        values = {"a": text(), "b": "".join(f"user: {text()}\n" for _ in range(rng.randint(1, 9)))}
        [message], cut = judge.render(values)
        assert likely_tokens(message.content) <= limit + 1
        shown = re.findall("<v>(.*?)</v>", message.content, re.DOTALL)
        for (name, value), kept in zip(values.items(), shown, strict=True):
            dropped = cut[name]["dropped_characters"] if name in cut else 0
            assert len(NOTE.sub("", kept)) + dropped == len(value)


@pytest.mark.parametrize(
    "overflow",
    [
        error(400, "Too much.", code="context_length_exceeded"),
        error(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        error(400, "The input token count exceeds the maximum number of tokens allowed."),
        error(429, "Request too large for m on tokens per min."),
        error(413),
    ],
)
async def test_an_overflowing_context_cuts_harder(judge, provider_server, overflow):
    provider_server.respond = lambda r: overflow if len(r.text) > 20_000 else first_label(r)
    [score] = await judge.async_evaluate({"output": LONG})
    assert {request.mode for request in provider_server.requests} == {"schema"}
    assert len(provider_server.requests) == 4
    assert score.metadata["cut"]["output"]["dropped_characters"] > len(LONG) - 20_000


@pytest.mark.parametrize(
    "words",
    [
        "'max_tokens' is too large. The maximum context length is 4096.",
        "The maximum context length is 4096 tokens. However, you requested 4096 output tokens.",
        "max_tokens=4096 cannot be greater than max_model_len=4000.",
    ],
)
async def test_a_context_that_the_output_limit_fills_lowers_it(judge, provider_server, words):
    overflow = error(400, words)
    provider_server.respond = lambda r: overflow if r.body["max_tokens"] > 4000 else first_label(r)
    [score] = await judge.async_evaluate({"output": "Short."})
    assert "cut" not in score.metadata
    assert provider_server.requests[-1].body["max_tokens"] == 2048


async def test_a_context_that_nothing_fits_fails_with_its_reason(judge, provider_server):
    provider_server.respond = lambda _: error(400, code="context_length_exceeded")
    with pytest.raises(EvaluationError, match="too long for the model") as caught:
        await judge.async_evaluate({"output": LONG})
    assert caught.value.reason == "the input was too long for the judge"
    assert len(provider_server.requests) <= 9


async def test_a_verdict_on_a_prompt_that_the_server_cut_in_silence_is_not_kept(
    judge, provider_server
):
    def with_a_context_of_4096(request):
        size = len(request.text) // 4
        return verdict("bad" if size > 4096 else "good", usage=(min(size, 4096), 9))

    provider_server.respond = with_a_context_of_4096
    [score] = await judge.async_evaluate({"output": LONG})
    assert score.label == "good"


@pytest.mark.parametrize(("characters", "read"), [(17_000, 4096), (30_000, 120)])
async def test_ollama_is_caught_cutting_a_little_or_dropping_a_whole_message(
    make_judge, provider_server, characters, read
):
    def as_ollama(request):
        size = len(request.text) // 4
        answer = (
            verdict("bad", usage=(read, 9)) if size > 4096 else verdict("good", usage=(size, 9))
        )
        answer.body["system_fingerprint"] = "fp_ollama"
        return answer

    provider_server.respond = as_ollama
    judge = make_judge([("user", "{{output}}"), ("assistant", "I have read it.")])
    [score] = await judge.async_evaluate({"output": "x" * characters})
    assert (score.label, list(score.metadata["cut"])) == ("good", ["output"])
