import doctest

import pytest

from spanjudge.conventions import NormalizedSpan
from spanjudge.conventions.parsing import values
from tests.extraction.traces import io, span


def step(kind, given=None, returned=None):
    return NormalizedSpan(span(1, None, kind, io(given, returned)))


def test_the_example_runs():
    assert doctest.testmod(values) == (0, 3)


@pytest.mark.parametrize(
    "given",
    [
        ["ChatMessage(_role=<ChatRole.USER: 'user'>, _content=[TextContent(text='a <b> c=d')])"],
        ["source='user' at=datetime.date(2026, 1, 1) content='a <b> c=d' type='TextMessage'"],
        "Request(\n  query='a <b> c=d',\n  client=<app.Client object at 0x7f00>,\n)",
    ],
)
def test_the_question_is_found_in_a_printed_object(given):
    assert step("CHAIN", given).input == "a <b> c=d"


def test_a_printed_response_gives_its_text_and_tokens():
    llm = step("LLM", None, "Response(text='A', usage=Usage(input_tokens=7, output_tokens=3))")
    assert (llm.output, llm.usage[:3]) == ("A", (7, 3, 10))


@pytest.mark.parametrize("text", ["x=1 y=2", "name='x'", "<b>", "a='1' is not b='2'"])
def test_what_a_person_might_type_stays_as_it_is(text):
    assert step("CHAIN", text).question.text == text


@pytest.mark.parametrize(
    "text",
    ["<generator object>", "Reply(text='cut sh", "Reply(a=" * 5000, "Reply(text=exit(1))"],
    ids=lambda text: text[:20],
)
def test_what_cannot_be_read_is_no_answer(text):
    assert step("CHAIN", None, text).answer is None
