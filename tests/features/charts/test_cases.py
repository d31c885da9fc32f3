"""The cases behind a chart come in order, with excerpts of their own targets."""

import random

from spanjudge.features.charts import cases
from spanjudge.features.charts.cases import CasesQuery, list_cases, read_case_details
from spanjudge.features.feedback.posting import post_feedback
from spanjudge.store.features.early_feedback import Feedback
from tests.features.feedback.test_dimensions import SAID
from tests.traffic import PROJECT, span, span_id, trace_id


async def test_a_session_with_the_id_of_a_trace_has_its_own_excerpt(sqlite_app):
    app, shared_id = sqlite_app, trace_id(1)
    await app.send(span(1, 1, output="of the trace"))
    await app.send(span(2, 2, output="of the session", session=shared_id))
    targets = [("span", span_id(1)), ("trace", shared_id), ("session", shared_id)]
    ids = await post_feedback(app.context, [Feedback(*each, SAID) for each in targets])

    query = CasesQuery(name="thumbs", source="HUMAN", since="2001-01-01", until="2100-01-01")
    excerpts = (await read_case_details(app.context, PROJECT, query)).excerpts

    assert [excerpts[each].output for each in ids] == [*["of the trace"] * 2, "of the session"]


async def test_the_worst_of_many_graded_scores_are_those_that_a_full_sort_gives(app, monkeypatch):
    monkeypatch.setattr(cases, "SEARCHED", (8, 100))
    rng, numbers = random.Random(1), range(1, 61)
    await app.send(*(span(n, n) for n in numbers))
    scores = {n: rng.choice([0.5, 0.5, 0.5, 0.7, 0.7, 0.7, rng.random()]) for n in numbers}
    targets = {n: ("trace", trace_id(n)) if n % 2 else ("span", span_id(n)) for n in numbers}
    await post_feedback(
        app.context, [Feedback(*targets[n], SAID | {"score": scores[n]}) for n in numbers]
    )
    asked = {"name": "thumbs", "source": "HUMAN", "since": "2001-01-01", "until": "2100-01-01"}
    for order, sign in (("lowest", 1), ("highest", -1)):
        expected = [-n for _, n in sorted((sign * scores[n], -n) for n in numbers)]
        for limit in (2, 8, 30):
            found = await list_cases(
                app.context, PROJECT, CasesQuery(**asked, order=order, limit=limit)
            )
            assert [int(each.trace_id, 16) for each in found.data] == expected[:limit]
