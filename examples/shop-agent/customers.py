"""Sends the traces of the shop's last four hours. Release 1.1 replaced 1.0 an hour ago."""

import random
import time

from agent import look_up, tracer_for

SECOND = 10**9  # OpenTelemetry counts in nanoseconds.
QUESTIONS = {  # And how often each is asked.
    "returns: how long do I have?": 4,
    "return a gift without a receipt?": 3,
    "delivery to an island?": 3,
    "delivery time for a sofa?": 4,
    "when is my delivery?": 2,
    "can I return worn shoes?": 2,
}

old, new = tracer_for("1.0"), tracer_for("1.1")
rng, now = random.Random(1), time.time_ns()
seconds_ago = range(4 * 3600, 0, -15)

for ago in seconds_ago:
    [question] = rng.choices(list(QUESTIONS), list(QUESTIONS.values()))
    device = rng.choice(["desktop", "laptop", "phone"])
    if device == "phone":
        question = question[0].upper() + question[1:]
    # Release 1.0 was today's agent, except that it lowered the question first.
    tracer, reply = (old, look_up(question.lower())) if ago > 3600 else (new, look_up(question))
    attributes = {
        "openinference.span.kind": "AGENT",
        "input.value": question,
        "output.value": reply,
        "device": device,
        "country": rng.choice(["IE", "NZ", "UK", "US"]),
        "plan": rng.choice(["guest", "member"]),
    }
    start = now - ago * SECOND
    tracer.start_span("answer", attributes=attributes, start_time=start).end(start + SECOND)

print(f"{len(seconds_ago)} customers asked a question.")
