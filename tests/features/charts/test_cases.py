"""The cases behind a chart come with excerpts of their own targets."""

from spanjudge.features.charts.cases import CasesQuery, read_case_details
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
