"""Principal components to start latent means from, for views of any widths and with gaps."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import kneighbors_graph
from sklearn.utils.extmath import randomized_svd

from deepwarp.arrays import Floats, Mask

_REFILLS = 5
_WORTH = 0.05  # of what is left of a narrow view, for a dimension to be set aside
_WIDER = 5  # times the columns of another view, from which a view would drown it


def principal_scores(blocks: Sequence[Floats], count: int, seed: int) -> Floats:
    """Principal components of unit variance, and zeros past the data's rank.

    Each block's first component counts the same.
    """
    missing, centred = np.isnan(np.hstack(blocks)), [_centred(block) for block in blocks]
    sizes = (randomized_svd(block, 1, random_state=seed)[1][0] for block in centred)
    table = np.hstack([b / max(size, 1e-30) for b, size in zip(centred, sizes, strict=True)])
    for _ in range(_REFILLS * missing.any()):
        # At half the rank, the fit cannot simply copy the cells that were filled in.
        u, s, vt = randomized_svd(table, max(count // 2, 1), random_state=seed)
        table = np.where(missing, (u * s) @ vt, table)
    u, s, _ = randomized_svd(_centred(table), count, random_state=seed)
    scores = (u * np.sqrt(len(u)))[:, s > 1e-6 * s[0]]
    return np.pad(scores, ((0, 0), (0, count - scores.shape[1])))


def unrolled(blocks: Sequence[Floats], count: int, neighbours: int) -> Floats:
    """Isomap's coordinates, which straighten a curve that principal components would fold."""
    table = np.hstack([_centred(b) / (np.linalg.norm(_centred(b)) + 1e-30) for b in blocks])
    graph = kneighbors_graph(table, min(neighbours, len(table) - 1), mode="distance").toarray()
    tree = minimum_spanning_tree(euclidean_distances(table) + 1e-12).toarray()  # joins the parts
    squares = shortest_path(csr_array(np.maximum(graph, tree)), directed=False) ** 2
    values, vectors = np.linalg.eigh(-0.5 * _centred(_centred(squares).T))
    return (vectors * np.sqrt(np.maximum(values, 0)))[:, -count:]


def view_scores(views: Sequence[Floats], count: int, seed: int) -> tuple[Floats, Mask]:
    """Scores for the first layer, and which of them each view may read: (views, count).

    The bound counts cells, so a wide view gains more from one more dimension, even for its
    leftovers, than a narrow one loses. What only narrow views hold is therefore closed to it.
    """
    tiers: list[list[int]] = []
    for number in sorted(range(len(views)), key=lambda v: -views[v].shape[1]):
        if not tiers or views[tiers[-1][0]].shape[1] >= _WIDER * views[number].shape[1]:
            tiers.append([])
        tiers[-1].append(number)
    share = count // len(tiers)
    scores = principal_scores([views[v] for v in tiers[0]], count, seed)
    known = scores[:, : count - share * (len(tiers) - 1)]
    readable, end = np.ones((len(views), count), bool), count
    for place, tier in enumerate(tiers[1:], start=1):
        rest = [_residual(views[v], known) for v in tier]
        if kept := min(share, sum(map(_rank, rest))):
            reserved = slice(end - kept, end)
            scores[:, reserved] = principal_scores(rest, kept, seed)
            readable[np.concatenate(tiers[:place]), reserved] = False
            known, end = np.hstack([known, scores[:, reserved]]), end - kept
    return scores, readable


def _centred(block: Floats) -> Floats:
    return np.nan_to_num(block - np.nanmean(block, axis=0))


def _residual(view: Floats, scores: Floats) -> Floats:
    rows, centred = ~np.isnan(view).all(axis=1), _centred(view)
    fitted = scores @ np.linalg.lstsq(scores[rows], centred[rows])[0]
    return np.where(np.isnan(view), np.nan, centred - fitted)


def _rank(block: Floats) -> int:
    """The singular values that stand clear of noise (Gavish and Donoho 2014), and at least one."""
    values, ratio = np.linalg.svdvals(_centred(block)), min(block.shape) / max(block.shape)
    threshold = np.polyval([0.56, -0.95, 1.82, 1.43], ratio) * np.median(values)
    return max(int(np.sum(values > max(threshold, np.sqrt(_WORTH * values @ values)))), 1)
