"""The best subset of terms, exactly, by branch and bound on their covariances."""

import numpy as np

from streamreg.core.jit import kernel

_DEPENDENT = 1e-12  # of a variance that started as 1


@kernel
def _search(correlation: np.ndarray, size: int) -> np.ndarray:
    """A node has terms that are in, and candidates in order of promise, with what those terms leave of
    their covariances. Its i-th child takes candidate i and rules out the ones before. No subset below the
    child beats the fit on all its candidates, and one elimination from the back gives every child's bound.
    """
    p = len(correlation) - 1
    left, work = np.zeros((size + 1, p + 1, p + 1)), np.zeros((p + 1, p + 1))  # the target comes first
    terms, bounds = np.zeros((size + 1, p + 1), np.int64), np.zeros((size + 1, p + 1))
    counts, child = np.zeros(size + 1, np.int64), np.zeros(size + 1, np.int64)
    gains, order, best = np.zeros(p + 1), np.zeros(p + 1, np.int64), np.full(size, -1, np.int64)
    names = np.zeros(p + 1, np.int64)
    for i in range(p + 1):
        names[i] = (i + p) % (p + 1)
        for j in range(p + 1):
            work[i, j] = correlation[(i + p) % (p + 1), (j + p) % (p + 1)]
    least, depth, count, fresh = work[0, 0], 0, p, True
    while depth >= 0:
        if fresh:  # `work` and `names` hold a new node's candidates
            fresh, kept = False, 0
            for i in range(1, count + 1):
                if work[i, i] > _DEPENDENT:
                    kept += 1
                    gain, at = work[i, 0] ** 2 / work[i, i], kept
                    while at > 1 and gains[at - 1] < gain:
                        gains[at], order[at] = gains[at - 1], order[at - 1]
                        at -= 1
                    gains[at], order[at] = gain, i
            if kept and work[0, 0] - gains[1] < least - 1e-14:
                least = work[0, 0] - gains[1]
                for k in range(size):
                    best[k] = terms[k, child[k]] if k < depth else names[order[1]] if k == depth else -1
            counts[depth], child[depth] = kept if depth + 1 < size else 0, 0
            kept = counts[depth]
            for i in range(kept + 1):
                terms[depth, i] = names[order[i]]
                for j in range(i + 1):
                    left[depth, i, j] = work[max(order[i], order[j]), min(order[i], order[j])]
            for i in range(kept + 1):
                for j in range(i + 1):
                    work[i, j] = left[depth, i, j]
            for k in range(kept, 0, -1):
                if work[k, k] > _DEPENDENT:
                    for i in range(k):
                        factor = work[k, i] / work[k, k]
                        for j in range(i + 1):
                            work[i, j] -= factor * work[k, j]
                bounds[depth, k] = max(work[0, 0], 0.0)
        child[depth] += 1
        k = child[depth]
        if k >= counts[depth] or bounds[depth, k] >= least - 1e-14:
            depth -= 1
            continue
        node, count = left[depth], counts[depth] - k
        for i in range(count + 1):
            a = k + i if i else 0
            names[i], factor = terms[depth, a], node[max(a, k), min(a, k)] / node[k, k]
            work[i, 0] = node[a, 0] - factor * node[k, 0]
            for j in range(1, i + 1):
                work[i, j] = node[a, k + j] - factor * node[k + j, k]
        depth, fresh = depth + 1, True
    return best


def choose(covariance: np.ndarray, size: int) -> np.ndarray:
    """Which terms, at most `size`, leave the least of the target: the last row of `covariance`."""
    spread = np.sqrt(covariance.diagonal())
    spread = np.where(spread > 0, spread, np.inf)
    best = _search(covariance / spread / spread[:, None], size) if size else np.empty(0, np.int64)
    return best[best >= 0]
