import pytest

from tests.clients import client_for
from tests.traffic import PROJECT, apology, span, trace_id

DISTANCE = {"path_mapping": {"actual": "output"}, "literal_mapping": {"expected": "fine"}}


@pytest.mark.parametrize(
    ("name", "result", "status"),
    [
        ("sorry", {"label": "TRUE"}, 201),
        ("sorry", {"score": 7}, 422),
        ("sorry", {"label": "false", "score": 1}, 422),
        ("watched", {"label": "true", "score": 1}, 201),
        ("watched", {"score": 7}, 422),
        ("edits", {"score": 3}, 201),
        ("edits", {"score": -1}, 422),
    ],
)
async def test_an_answer_under_a_built_ins_name_is_one_that_it_could_give(
    sqlite_app, name, result, status
):
    await sqlite_app.attach(
        apology("trace", evaluator="exact_match", input_mapping=DISTANCE),
        apology(
            "trace",
            "watched",
            evaluator="exact_match",
            input_mapping=DISTANCE,
            output={"threshold": 0.9},
        ),
        apology("trace", "edits", evaluator="levenshtein_distance", input_mapping=DISTANCE),
    )
    await sqlite_app.send(span(1, 1))
    async with client_for(sqlite_app) as client:
        body = {"name": name, "trace_id": trace_id(1), "result": result}
        reply = await client.post(f"/v1/projects/{PROJECT}/annotations", json=body)
    assert reply.status_code == status, reply.text
