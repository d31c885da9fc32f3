"""Sends the traces of the shop's last four hours. Release 1.1 replaced 1.0 an hour ago."""

import random
import time

from agent import look_up, tracer_for

SECOND = 10**9  # OpenTelemetry counts in nanoseconds.
QUESTIONS = [
    "returns: how long do I have?",
    "return a gift without a receipt?",
    "delivery to an island?",
    "delivery time for a sofa?",
]

old, new = tracer_for("1.0"), tracer_for("1.1")
rng, now = random.Random(1), time.time_ns()
seconds_ago = range(4 * 3600, 0, -15)

for ago in seconds_ago:
    question = rng.choice(QUESTIONS)
    device = rng.choice(["desktop", "laptop", "phone"])
    # Most phones make the first letter a capital. Few people do so themselves in a chat.
    if rng.random() < (0.9 if device == "phone" else 0.03):
        question = question[0].upper() + question[1:]
    # Release 1.0 was today's agent, except that it put the question in lower case.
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
