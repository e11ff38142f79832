"""A random forest of classes (Breiman 2001), as arrays that a model file can hold."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Indices, Ints, Matrix, Vector

_TREES = 200
_MAX_LEAVES, _MAX_DRAWS = 1024, 16384  # These bound a tree's size and time on a long table.
_BLOCK_ROWS = 512


class Forest(NamedTuple):
    """All trees' splits in one list. A node k below 0 is the leaf ~k, and any other is a split."""

    roots: Indices
    columns: Indices
    thresholds: Vector
    left: Indices  # This node comes next if the input is at most the threshold.
    right: Indices
    leaves: Matrix  # These are the classes' shares, as (leaves, classes).

    def probabilities(self, x: Floats, votes: Floats | None = None) -> Floats:
        """Average the trees, with the weights `votes` of shape (rows, trees) if they are given."""
        votes = np.ones((len(x), len(self.roots))) if votes is None else votes
        blocks = (slice(start, start + _BLOCK_ROWS) for start in range(0, len(x), _BLOCK_ROWS))
        sums = [np.einsum("rt,rtk->rk", votes[b], self.leaves[self._leaf(x[b])]) for b in blocks]
        return np.vstack(sums) / np.maximum(votes.sum(axis=1, keepdims=True), 1)

    def _leaf(self, x: Floats) -> Ints:
        """Return the leaf that each row reaches in each tree."""
        nodes, x = np.tile(self.roots, len(x)), x.astype(np.float32)
        active = np.flatnonzero(nodes >= 0)
        while len(active):
            at = nodes[active]
            goes_left = x[active // len(self.roots), self.columns[at]] <= self.thresholds[at]
            nodes[active] = np.where(goes_left, self.left[at], self.right[at])
            active = active[nodes[active] >= 0]
        return ~nodes.reshape(len(x), -1)


def fit_forest(
    x: Floats, counts: Floats, on_tree: Callable[[], object] = lambda: None
) -> tuple[Forest, Floats]:
    """Grow it on distinct inputs, given each one's weight in each class.

    Return each input's out-of-bag probabilities too, from the trees that never saw it.
    """
    from sklearn.tree import DecisionTreeClassifier  # A regression need not wait for this import.

    rng, (row, label) = np.random.default_rng(0), np.nonzero(counts)
    inputs, is_out_of_bag = x[row].astype(np.float32), np.zeros((len(x), _TREES), bool)
    trees, n_splits, n_leaves = list[Forest](), 0, 0
    for seed in range(_TREES):
        on_tree()
        draws = np.bincount(rng.integers(len(x), size=min(len(x), _MAX_DRAWS)), minlength=len(x))
        is_out_of_bag[:, seed] = draws == 0
        grower = DecisionTreeClassifier(
            criterion="entropy", max_features="sqrt", max_leaf_nodes=_MAX_LEAVES, random_state=seed
        )
        tree = grower.fit(inputs, label, draws[row] * counts[row, label], check_input=False).tree_
        is_split = tree.children_left >= 0
        as_split, as_leaf = n_splits + np.cumsum(is_split) - 1, n_leaves + np.cumsum(~is_split) - 1
        node = np.where(is_split, as_split, ~as_leaf).astype(np.int32)
        shares = np.zeros((np.sum(~is_split), counts.shape[1]), np.float32)
        shares[:, grower.classes_] = tree.value[~is_split, 0]
        children = node[tree.children_left[is_split]], node[tree.children_right[is_split]]
        splits = tree.feature[is_split].astype(np.int32), tree.threshold[is_split]
        trees.append(Forest(node[:1], *splits, *children, shares))
        n_splits, n_leaves = n_splits + is_split.sum(), n_leaves + len(shares)
    forest = Forest(*map(np.concatenate, zip(*trees, strict=True)))
    return forest, forest.probabilities(x, is_out_of_bag)
