"""The rules that pick one run after another. Each reads `allowed` anew for every pick."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from deepwarp.analysis.campaign.worth import Outlook, Worth
from deepwarp.arrays import Floats, Ints, Mask

_PIECE = 128
_SPENT = 1e-3  # of the first pick's gain


def improvement(worth: Worth, pool: Outlook, best: Floats, rows: Ints | None = None) -> Floats:
    """By how much each run can be expected to beat the best, under each draw and direction."""
    rows = np.arange(len(pool.values)) if rows is None else rows
    pieces = np.array_split(rows, len(rows) // _PIECE + 1)
    gains = [np.maximum(worth(pool.some(piece)) - best, 0).mean(axis=1) for piece in pieces]
    return np.concatenate(gains) * pool.success[rows] ** 2


def most_promising(
    worth: Worth, pool: Outlook, best: Floats, alone: Floats, allowed: Mask
) -> Iterator[int]:
    """Each pick adds most to the batch's expected improvement, which is `alone` for a first one.

    A run's gain only falls as the batch grows, so few need working out again (Minoux 1978). A long
    batch starts afresh once it has left nothing to gain.
    """
    while alone[allowed].any():
        gain, batch, first = alone.copy(), best, alone[allowed].max()
        stale = np.zeros(len(gain), bool)
        while gain[pick := _argmax(gain, allowed)] > _SPENT * first:
            if stale[pick]:
                rows = np.flatnonzero(stale & allowed)
                rows = rows[np.argsort(-gain[rows])[:_PIECE]]
                gain[rows], stale[rows] = improvement(worth, pool, batch, rows), False
                continue
            yield pick
            batch, stale[:] = np.maximum(batch, worth(pool.some(np.array([pick])))[0]), True
    # No draw sees any gain: take what comes nearest to one.
    reach = pool.gains.min(axis=1) - pool.excess
    nearness = (reach.mean(axis=1) - reach.max()) / (reach.std(axis=1) + 1e-30)
    while True:
        yield _argmax(nearness, allowed)


def best_draws(worth: Worth, pool: Outlook, allowed: Mask) -> Iterator[int]:
    """Thompson sampling: each pick is the best run under a draw of its own."""
    for draw in cycle(range(pool.gains.shape[2])):
        yield _argmax(worth.under(pool, draw), allowed)


def most_telling(pool: Outlook, waiting: Outlook, noise: Floats, allowed: Mask) -> Iterator[int]:
    """Each pick removes most of the variance that is left, summed over all points (Cohn 1996)."""
    root, count = pool.joined(waiting).gains[:, 0].astype(np.float64), len(pool.values)
    root = (root - root.mean(axis=1, keepdims=True)) / np.sqrt(root.shape[1] - 1)
    noise = np.pad(noise, (0, len(root) - count), constant_values=np.median(noise))
    noise += 1e-9 * np.mean(root**2) + 1e-300

    def observe(row: int) -> None:
        seen, total = root[row].copy(), root[row] @ root[row] + noise[row]
        root[:] -= np.outer(root @ seen, seen) / (total + np.sqrt(total * noise[row]))

    for row in range(count, len(root)):
        observe(row)
    while True:
        points = root[:count]
        gain = np.sum(points @ (points.T @ points) * points, axis=1)
        gain /= np.sum(points**2, axis=1) + noise[:count]
        yield (pick := _argmax(gain * pool.feasible, allowed))
        observe(pick)


def _argmax(scores: Floats, allowed: Mask) -> int:
    return int(np.flatnonzero(allowed)[scores[allowed].argmax()])
