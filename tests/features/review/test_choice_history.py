import random

import pytest

from spanjudge.evals import Choice, Output
from spanjudge.features.experiments.choices import ChoiceHistory, OutputPeriod
from spanjudge.store.columns import utc


@pytest.mark.parametrize("seed", range(50))
def test_a_label_keeps_its_meaning_through_any_edits_though_names_are_reused(seed):
    chance, names = random.Random(seed), {0: "A", 1: "B"}  # By score, which is the meaning here.
    stages = [dict(names)]
    for new_score in range(2, 12):
        free = chance.choice(sorted(set("ABCDEFGHIJKL") - set(names.values()))[:3])
        edit, score = chance.choice(["rename", "add", "remove"]), chance.choice(list(names))
        if edit == "remove" and len(names) > 2:
            del names[score]
        else:
            names[score if edit == "rename" else new_score] = free
        stages.append(dict(names))
    outputs = [Output(tuple(Choice(x, score) for score, x in each.items())) for each in stages]
    history = ChoiceHistory([OutputPeriod(utc(2 * n), "tone", x) for n, x in enumerate(outputs)])

    for number, stage in enumerate(stages):
        given_at = utc(2 * number + 1)
        for score in stage.keys() & names.keys():
            assert history.name_now(stage[score].lower(), given_at) == names[score]
            assert all(names[score] in history.offered_with(x, given_at) for x in stage.values())
