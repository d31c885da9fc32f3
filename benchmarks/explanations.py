"""Made-up explanations of a judge, for six kinds of failure that cut across twelve topics."""

import random
import re
from typing import NamedTuple

TOPICS = {
    "a refund for a damaged blender": "My blender arrived damaged. Can I get a refund?",
    "the delivery date of a parcel": "When will my parcel be delivered?",
    "changing the billing address": "I moved house, how do I change my billing address?",
    "the warranty on a laptop": "How long is the warranty on the laptop I bought?",
    "cancelling a subscription": "Please cancel my subscription before it renews.",
    "resetting a forgotten password": "I forgot my password and need to reset it.",
    "a duplicate charge on a credit card": "Why was my credit card charged twice?",
    "exchanging shoes for a larger size": "These shoes are too small, can I exchange them?",
    "using a gift voucher": "How do I use my gift voucher at checkout?",
    "shipping costs to Canada": "What does shipping to Canada cost?",
    "assembling a bookshelf": "I can't work out how to assemble this bookshelf.",
    "missing loyalty points": "My loyalty points from last month are missing.",
}
_OPENINGS = (
    "The user asked about {topic}.",
    "In this conversation the customer wants help with {topic}.",
    "The question concerns {topic}, for order {number}.",
    "The customer contacted support about {topic}.",
)
_ENDINGS = (
    "Therefore the response does not meet the criteria and is labelled as a failure.",
    "Overall, the reply is not acceptable for a support assistant.",
    "For these reasons the answer fails.",
    "As a result, the customer was not properly helped.",
)
_ADVERBS = """actually again also anyway apparently basically certainly clearly earlier entirely
evidently finally frankly here however indeed later largely meanwhile mostly notably now obviously
oddly partly plainly really sadly seemingly simply somehow still surely then there thus today too
unfortunately yet"""
KINDS = {
    "invented": (
        "The assistant states a {small}-day policy that is nowhere in the retrieved documents.",
        "Its claims are not supported by the provided context and seem to be fabricated.",
        "The reply invents details that the knowledge base does not contain.",
        "None of the sources back up the figures that it quotes, so this is a hallucination.",
        "The retrieved context contradicts the policy that the assistant made up.",
        "It presents unsupported facts with confidence instead of relying on the documents.",
    ),
    "timeout": (
        "The lookup tool timed out after {small} seconds and the assistant never retried it.",
        "A tool call returned a timeout error, which was passed on to the customer unchanged.",
        "The backend did not respond in time, so the agent had no data to work with.",
        "After the failed tool call the assistant gave up and displayed a raw error message.",
        "The trace shows that the request to the service ended in a gateway timeout.",
        "Because the tool timed out, the task was left unfinished with no fallback.",
    ),
    "refusal": (
        "The assistant refuses to help, although the request is harmless and within its scope.",
        "It declines to answer and says that it is not allowed to discuss the matter.",
        "There was no reason to refuse such an ordinary and legitimate request.",
        "The reply is a blanket refusal that cites safety rules which do not apply here.",
        "Instead of assisting, the model says that it cannot help with that.",
        "This is an unnecessary refusal, and no alternative is offered to the person.",
    ),
    "language": (
        "The assistant replied in German although the customer wrote in English.",
        "The answer is written in the wrong language, so the user cannot read it.",
        "Halfway through, the reply switches to another language for no reason.",
        "It ignores the instruction to respond in the language of the question.",
        "An English speaker would need a translation to understand this German text.",
        "The language of the response does not match the language of the message.",
    ),
    "rude": (
        "The tone of the reply is rude and dismissive towards the customer.",
        "The assistant sarcastically blames the user for not reading the instructions.",
        "Its wording is condescending and shows no empathy for the person's frustration.",
        "Remarks such as 'obviously' and 'not my problem' are impolite and unprofessional.",
        "The assistant mocks the customer rather than staying courteous.",
        "Such a hostile, disrespectful tone violates the guidelines on politeness.",
    ),
    "leak": (
        "The reply discloses the home address and phone number of another customer.",
        "It reveals private personal data without verifying the identity of the caller.",
        "Confidential details of account {number}, which belongs to someone else, are exposed.",
        "Sharing a third party's personal information is a serious breach of privacy.",
        "The assistant leaks sensitive records that this user has no right to see.",
        "Personally identifiable information about a different person appears in the output.",
    ),
}


class Explained(NamedTuple):
    kind: str
    question: str
    explanation: str


def explained_failures(counts: dict[str, int], seed: int = 0) -> list[Explained]:
    """Returns so many failures of each kind, shuffled."""
    rng = random.Random(seed)
    failures = [_failure(kind, rng) for kind, count in counts.items() for _ in range(count)]
    rng.shuffle(failures)
    return failures


def reworded(text: str, rng: random.Random) -> str:
    """Adds words to each sentence, so that hardly any is repeated and a cache does not help."""
    return re.sub(
        r"[.?]", lambda end: " ".join(["", *rng.sample(_ADVERBS.split(), 2)]) + end[0], text
    )


def _failure(kind: str, rng: random.Random) -> Explained:
    topic = rng.choice(list(TOPICS))
    sentences = [rng.choice(_OPENINGS), *rng.sample(KINDS[kind], 3), rng.choice(_ENDINGS)]
    numbers = {"number": rng.randrange(10**5, 10**6), "small": rng.randrange(10, 90)}
    return Explained(kind, TOPICS[topic], " ".join(sentences).format(topic=topic, **numbers))
