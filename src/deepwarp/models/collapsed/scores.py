"""Principal components to start latent means from, for views of any widths and with gaps."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import kneighbors_graph
from sklearn.utils.extmath import randomized_svd

from deepwarp.arrays import Floats

_REFILLS, _MANY = 5, 10


def principal_scores(blocks: Sequence[Floats], count: int, seed: int) -> Floats:
    """Principal components of unit variance, and zeros past the data's rank.

    Each block's first component counts the same.
    """
    missing, centred = np.isnan(np.hstack(blocks)), [centred_cells(block) for block in blocks]
    sizes = (randomized_svd(block, 1, random_state=seed)[1][0] for block in centred)
    table = np.hstack([b / max(size, 1e-30) for b, size in zip(centred, sizes, strict=True)])
    for _ in range(_REFILLS * missing.any()):
        # At half the rank, the fit cannot simply copy the cells that were filled in.
        u, s, vt = randomized_svd(table, max(count // 2, 1), random_state=seed)
        table = np.where(missing, (u * s) @ vt, table)
    u, s, _ = randomized_svd(centred_cells(table), count, random_state=seed)
    scores = (u * np.sqrt(len(u)))[:, s > 1e-6 * s[0]]
    return np.pad(scores, ((0, 0), (0, count - scores.shape[1])))


def noise_share(view: Floats) -> float:
    """Of its variance, that which ten principal components leave."""
    table = centred_cells(view)
    values = randomized_svd(table, _MANY, random_state=0)[1]
    return float(1 - values @ values / max(np.vdot(table, table), 1e-300))


def unrolled(blocks: Sequence[Floats], count: int, neighbours: int) -> Floats:
    """Isomap's coordinates, which straighten a curve that principal components would fold."""
    table = np.hstack(
        [centred_cells(b) / (np.linalg.norm(centred_cells(b)) + 1e-30) for b in blocks]
    )
    graph = kneighbors_graph(table, min(neighbours, len(table) - 1), mode="distance").toarray()
    tree = minimum_spanning_tree(euclidean_distances(table) + 1e-12).toarray()  # joins the parts
    squares = shortest_path(csr_array(np.maximum(graph, tree)), directed=False) ** 2
    values, vectors = np.linalg.eigh(-0.5 * centred_cells(centred_cells(squares).T))
    return (vectors * np.sqrt(np.maximum(values, 0)))[:, -count:]


def centred_cells(block: Floats) -> Floats:
    """With 0 in the gaps."""
    return np.nan_to_num(block - np.nanmean(block, axis=0))
