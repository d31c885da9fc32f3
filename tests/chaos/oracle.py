"""The right annotations, funnels and rollups, worked out with none of spanjudge's code."""

import hashlib
from collections import Counter

from benchmarks import firehose, truth
from benchmarks.truth import Verdict

STATES = ("sampled_out", "filtered_out", "pending", "succeeded", "skipped", "failed")
ROLLUPS = """
    SELECT name, width, sum(total), sum(y) FROM rollups
    JOIN (SELECT DISTINCT series, name FROM series_days WHERE project = 'firehose') AS named
        ON named.series = rollups.series
    WHERE facet = '' AND label = '' GROUP BY name, width
"""
INLINE = "SELECT " + " + ".join(
    f"(SELECT count(inline_attachment_id) FROM {kind}_annotations)"
    for kind in ("span", "trace", "session")
)


def judge_entries(rate):
    """One call for each trace, which names the trace, so that a repeat is plain to see."""
    message = {"role": "user", "content": "Is trace={{trace_id}} an apology?\n{{output}}"}
    output = {"choices": {"sorry": 1, "plain": 0}}
    attachment = {
        "project": firehose.PROJECT,
        "name": "judge",
        "evaluator": "judge",
        "target": "span",
        "filter": "name == 'final_answer'",
        "sampling_rate": rate,
        "budget": {"calls_per_day": 10**8, "usd_per_day": 10**6},
    }
    return {
        "prompts": [{"name": "judge", "model": "gpt-6-luna", "messages": [message]}],
        "evaluators": [{"name": "judge", "kind": "llm", "prompt": "judge", "output": output}],
        "attachments": [attachment],
    }


class Oracle:
    def __init__(self, rate, judge_rate):
        self._rate, self._judge_rate = rate, judge_rate

    def catalog(self):
        """A verdict of `whole_*` on part of its target scores 0, and a late error withdraws it."""

        def counts(name, target, field, right, **more):
            mapping = {"path_mapping": {"actual": field}, "literal_mapping": {"expected": right}}
            entry = {"project": firehose.PROJECT, "name": name, "evaluator": "exact_match"}
            entry |= {"target": target, "idle": "1s", "sampling_rate": self._rate}
            return entry | {"input_mapping": mapping} | more

        catalog = judge_entries(self._judge_rate)
        catalog["attachments"] += [
            *truth.attachments(self._rate),
            counts("whole_trace", "trace", "num_spans", "8", filter="error_count == 0"),
            counts("whole_session", "session", "traces[*].num_spans", "[8, 8, 8, 8]"),
        ]
        catalog["attachments"][-1]["evaluator"] = "json_distance"
        return catalog

    def verdicts(self, outlines):
        verdicts = truth.expected_of(outlines, self._rate)
        verdicts += [
            each._replace(name="whole_session", score=0.0)
            for each in verdicts
            if each.name == "session"
        ]
        for number, each in enumerate(outlines):
            if _is_drawn(each.trace, self._rate) and number % 20 != 1:
                verdicts.append(Verdict("whole_trace", each.trace, "", "", 1.0))
            if _is_drawn(each.trace, self._judge_rate):
                sorry = float(number % 10 == 0)
                verdicts.append(Verdict("judge", each.trace, each.final_answer, "", sorry))
        return verdicts

    def funnels(self, outlines):
        judged = Counter(each.name for each in self.verdicts(outlines))
        traces, sessions = [x.trace for x in outlines], {x.session for x in outlines}

        def funnel(name, ids, rate, targets_each=1):
            seen = len(ids) * targets_each
            drawn = sum(_is_drawn(each, rate) for each in ids) * targets_each
            counts = (seen - drawn, drawn - judged[name], 0, judged[name], 0, 0)
            return {"seen": seen, **dict(zip(STATES, counts, strict=True))}

        return {
            "span": funnel("span", traces, self._rate, firehose.SPANS_PER_TRACE),
            "judge": funnel("judge", traces, self._judge_rate, firehose.SPANS_PER_TRACE),
            **{name: funnel(name, traces, self._rate) for name in ("trace", "whole_trace")},
            **{name: funnel(name, sessions, self._rate) for name in ("session", "whole_session")},
        }

    def faults_in_annotations(self, outlines, annotations):
        right, given = Counter(self.verdicts(outlines)), Counter(truth.found(annotations))
        kinds = {
            "missing": list(right - given),
            "wrong or doubled": list(given - right),
            "marked stale": [each for each in annotations if each["stale"]],
        }
        return [f"{len(x):,} annotations are {kind}, as {x[0]}" for kind, x in kinds.items() if x]

    def faults_in_funnels(self, outlines, given):
        return [
            f"the funnel of {name} is {given[name]}, not {right}"
            for name, right in self.funnels(outlines).items()
            if given[name] != right
        ]

    def faults_in_rollups(self, outlines, rows):
        """Each width must count every verdict once, with its score weighted by its rate."""
        totals, sums = Counter(), Counter()
        for each in self.verdicts(outlines):
            totals[each.name] += 1
            sums[each.name] += each.score / (
                self._judge_rate if each.name == "judge" else self._rate
            )
        faults = [f"{name} has no rollups" for name in totals.keys() - {row[0] for row in rows}]
        return faults + [
            f"{name}'s {width} s rollups hold {total}, {y}, not {totals[name]}, {sums[name]}"
            for name, width, total, y in rows
            if int(total) != totals[name] or abs(float(y) - sums[name]) > 0.01
        ]


def _is_drawn(target_id, rate):
    return int.from_bytes(hashlib.sha256(f":{target_id}".encode()).digest()[:8]) / 2**64 < rate
