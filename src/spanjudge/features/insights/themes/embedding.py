"""Turns texts into vectors that are near each other if they tell of the same kind of failure."""

import asyncio
import hashlib
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from itertools import islice

import numpy as np
from sklearn.preprocessing import normalize

from spanjudge.config.themes import EmbeddingSettings
from spanjudge.features.insights.themes.grouping import Vectors
from spanjudge.features.insights.themes.local_model import LocalEmbeddings
from spanjudge.features.insights.themes.model_files import ModelFiles
from spanjudge.features.insights.themes.paid_calls import PaidCalls
from spanjudge.features.insights.themes.results import Progress, ThemesUnavailableError
from spanjudge.features.insights.themes.texts import sentences_of

_CACHE_BYTES = 32 * 2**20
_BATCH = 96
"""Some providers take at most 100 texts in a call."""
_TOPIC_REMOVED, _MOST_TOPIC_REMOVED = 0.8, 0.4
_UNRELATED_TEXTS = (
    "The glacier retreated last summer.", "Whisk the eggs with sugar.", "Who won the match?",
    "Interest rates rose again.", "A violin has four strings.", "The compiler found a typo.",
    "My knee hurts when I run.", "Rome fell in the fifth century.", "Bees pollinate orchards.",
    "The jury reached no verdict.", "Saturn has many moons.", "Take the second exit.",
    "She knitted a blue scarf.", "Primes have two divisors.", "The kitchen tap is dripping.",
    "Voters went to the polls.",
)  # fmt: skip
_MOST_COMMON_SIMILARITY = 0.2
_ABOUT_THE_TOPIC = 0.35
"""A sentence that is this similar to the input retells it."""
_ONE_KIND = 0.38
"""Texts tell of several kinds of failure if their mean similarity is lower."""


class Embedder:
    """Keeps the model, and a bounded cache of vectors under digests of their texts."""

    def __init__(self, settings: EmbeddingSettings) -> None:
        self.lock = asyncio.Lock()
        """Held while themes are found, so that they never take more than one core."""
        self._settings = settings
        self._files = ModelFiles(settings)
        self._local: LocalEmbeddings | None = None
        self._cache: OrderedDict[bytes, Vectors] = OrderedDict()

    async def prepare(self, progress: Progress | None) -> None:
        """Loads the local model, unless a provider is named. Raises ThemesUnavailableError."""
        if not self._settings.provider and not self._local:
            paths = await self._files.get(progress)
            async with self.lock:
                self._local = self._local or await asyncio.to_thread(LocalEmbeddings, paths)

    async def check(self) -> str:
        settings = self._settings
        if settings.provider:
            return f"they use {settings.model}, from the provider {settings.provider}"
        if not self._files.find():
            return f"the model {settings.model} will be fetched when it is first needed"
        await self.prepare(None)
        return f"the model {settings.folder or settings.model} runs"

    async def embed(self, calls: PaidCalls, texts: Sequence[str], topics: Sequence[str]) -> Vectors:
        """Returns a unit vector for each text, with less of its topic in it."""
        split = await asyncio.to_thread(lambda: list(map(sentences_of, [*texts, *topics])))
        wanted = dict.fromkeys([*_UNRELATED_TEXTS, *(x for each in split for x in each)])
        known = await self._vectors(calls, list(wanted))
        return await asyncio.to_thread(_combine, known, split[: len(texts)], split[len(texts) :])

    async def _vectors(self, calls: PaidCalls, sentences: Sequence[str]) -> dict[str, Vectors]:
        digests = {x: hashlib.sha256(x.encode()).digest() for x in sentences}
        known = {x: self._cache[digest] for x, digest in digests.items() if digest in self._cache}
        missing = (each for each in sentences if each not in known)
        while batch := list(islice(missing, _BATCH)):
            if self._local:
                vectors = await asyncio.to_thread(self._local.embed, batch)
            else:
                vectors = await calls.embed(batch)
            for sentence, vector in zip(batch, vectors, strict=True):
                known[sentence] = self._cache[digests[sentence]] = vector
                if len(self._cache) * vector.nbytes > _CACHE_BYTES:
                    self._cache.popitem(last=False)
        if len({each.shape for each in known.values()}) > 1:
            self._cache.clear()
            raise ThemesUnavailableError("The provider's embeddings changed in length. Ask again.")
        return known


def _combine(
    known: dict[str, Vectors], texts: Sequence[Sequence[str]], topics: Sequence[Sequence[str]]
) -> Vectors:
    """Averages each text's sentences, and takes out part of what it shares with its topic.

    Otherwise explanations would be grouped by what the user asked, and not by what went wrong.
    """
    common = _common_direction(np.array([known[each] for each in _UNRELATED_TEXTS]))

    known = {x: vector - (vector @ common) * common for x, vector in known.items()}

    def mean_of(split: Sequence[Sequence[str]], repeats: dict[str, int]) -> Vectors:
        sums = [sum((known[x] / repeats.get(x, 1) for x in each), 0 * common) for each in split]
        return np.asarray(normalize(sums))

    topic_vectors = mean_of(topics, {})
    vectors = mean_of(texts, _stock_sentences(known, texts, topic_vectors))
    shared = (vectors * topic_vectors).sum(axis=1, keepdims=True)
    removed = (_TOPIC_REMOVED * shared).clip(0, _MOST_TOPIC_REMOVED)
    return np.asarray(normalize(vectors - removed * topic_vectors))


def _stock_sentences(
    known: dict[str, Vectors], texts: Sequence[Sequence[str]], topics: Vectors
) -> dict[str, int]:
    """Returns the sentences that recur beside unrelated ones, and how often they do.

    A judge may close every explanation alike, which says nothing of what went wrong.
    """
    neighbours: dict[str, list[Vectors]] = defaultdict(list)
    for sentences, topic in zip(texts, topics, strict=True):
        findings = [x for x in sentences if known[x] @ topic < _ABOUT_THE_TOPIC]
        for sentence in sentences:
            if others := [known[x] for x in findings if x != sentence]:
                neighbours[sentence].append(np.sum(others, axis=0))
    recurring = {x: own for x, own in neighbours.items() if len(own) > 1}
    return {x: len(own) for x, own in recurring.items() if _mean_similarity(own) < _ONE_KIND}


def _mean_similarity(vectors: Sequence[Vectors]) -> float:
    """The mean cosine over all pairs."""
    count, total = len(vectors), normalize(vectors).sum(axis=0)
    return float(total @ total - count) / (count * (count - 1))


def _common_direction(unrelated: Vectors) -> Vectors:
    """Some models make all texts similar. Without this direction, one set of thresholds fits."""
    mean = unrelated.mean(axis=0)
    similarity = mean @ mean
    return np.asarray(mean / similarity**0.5 if similarity > _MOST_COMMON_SIMILARITY else 0 * mean)
