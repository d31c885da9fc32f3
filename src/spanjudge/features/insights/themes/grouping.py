"""Spectral clustering of unit vectors, which finds the number of groups by itself.

Each text is linked to its nearest neighbours. A part of that graph with few links to the rest gives
its normalised adjacency matrix an eigenvalue near 1, so those eigenvalues count the groups. Texts
of one kind have no such cut, and stay together.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics.pairwise import cosine_distances
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

Vectors = NDArray[np.floating]
Indexes = NDArray[np.intp]

# The similarities below are cosines.
_UNRELATED = 0.3
_PARAPHRASE = 0.85
_SAME_THEME = 0.8
"""Groups whose centres are this similar are one theme in different words."""
_REWORDED = 0.45
"""The same, for groups of a few sentences that recur. Short paraphrases are far apart."""
_LINK_RANGE = 0.23
"""A link fades out once it is this much weaker than the text's best, so small groups stay apart."""
_ALIKE = 0.65
"""Outliers that are this similar make a small group."""
_OUTLIER = 3
"""An outlier is this many times as far from its group's centre as the median member."""
_LEAST_EIGENVALUE = 0.84
_NEIGHBOURS = 16


def group_vectors(
    vectors: Vectors, counts: Sequence[int], *, may_be_reworded: bool = False
) -> list[list[int]]:
    """Returns the rows of each group, the most typical first. Every row is in one group.

    `counts` says how often each row's text occurred. `may_be_reworded` says that one kind may
    have several recurring wordings, as from a judge or from people, and unlike from code.
    """
    with threadpool_limits(1):
        weights = np.array(counts)
        similarity = (vectors @ vectors.T).astype(np.float64)
        # The more often a text is repeated, the closer its neighbours must be to join it.
        np.fill_diagonal(similarity, np.where(weights > 1, 0.55 + np.log2(weights) / 10, -1))
        linked = np.flatnonzero(similarity.max(axis=1) >= _UNRELATED)
        parts = _cut(linked, _links(similarity[np.ix_(linked, linked)], weights[linked]))
        groups = [_without_outliers(vectors, each) for each in _joined(vectors, parts, _SAME_THEME)]
        grouped = {row for group in groups for row in group}
        outliers = [np.array([row]) for row in range(len(vectors)) if row not in grouped]
        groups += _joined(vectors, outliers, _ALIKE)
        if may_be_reworded:
            recurring = [each for each in groups if weights[each].mean() >= 2]
            groups = [each for each in groups if weights[each].mean() < 2]
            groups += _joined(vectors, recurring, _REWORDED)
        return [_typical_first(vectors, weights, each) for each in groups]


def _links(similarity: Vectors, counts: Indexes) -> Vectors:
    """A repeated text is linked to itself, so it can be a group without any neighbour."""
    size = len(similarity)
    # Few texts get few neighbours, or all would be linked. Many get more, or a kind would split.
    neighbours = max(min(_NEIGHBOURS, (size - 5) * 2 // 3), size // 40, 2)
    nearest = np.argsort(-similarity, axis=1, kind="stable")[:, :neighbours]
    values = np.take_along_axis(similarity, nearest, axis=1)
    shortfall = (np.minimum(values[:, :1], _PARAPHRASE) - values).clip(0)
    strengths = np.exp(-((shortfall / _LINK_RANGE) ** 4)) / np.sqrt(np.arange(values.shape[1]) + 1)
    links = np.zeros_like(similarity)
    np.put_along_axis(links, nearest, strengths, axis=1)
    np.fill_diagonal(links, np.log2(counts))
    return (links + links.T) / 2


def _cut(rows: Indexes, links: Vectors) -> list[Indexes]:
    scale = links.sum(axis=1) ** -0.5
    eigenvalues, eigenvectors = np.linalg.eigh(links * scale * scale[:, None])
    count = (eigenvalues > _LEAST_EIGENVALUE).sum()
    if count in (1, len(rows)):
        return list(rows.reshape(count, -1)) if count else []
    labels = AgglomerativeClustering(count).fit_predict(normalize(eigenvectors[:, -count:]))
    return [rows[labels == each] for each in range(count)]


def _joined(vectors: Vectors, groups: list[Indexes], similarity: float) -> list[Indexes]:
    """Joins the groups whose centres are at least so similar."""
    if len(groups) < 2:
        return groups
    labels = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=1 - similarity
    ).fit_predict(cosine_distances([vectors[each].mean(axis=0) for each in groups]))
    members = (np.flatnonzero(labels == each) for each in np.unique(labels))
    return [np.concatenate([groups[index] for index in each]) for each in members]


def _without_outliers(vectors: Vectors, rows: Indexes) -> Indexes:
    distances = cosine_distances(vectors[rows], [vectors[rows].mean(axis=0)])[:, 0]
    return np.asarray(rows[distances <= max(_OUTLIER * np.median(distances), 1 - _SAME_THEME)])


def _typical_first(vectors: Vectors, counts: Indexes, rows: Indexes) -> list[int]:
    closeness = vectors[rows] @ (counts[rows] @ vectors[rows])
    return [int(each) for each in rows[np.argsort(-closeness, kind="stable")]]
