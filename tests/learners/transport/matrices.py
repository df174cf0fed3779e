"""The board's answers by products of permutation matrices, sharing no code with the generator."""

from functools import cache

import numpy as np


@cache
def swap_matrix(swap, m):
    matrix = np.eye(m, dtype=np.int64)
    matrix[swap : swap + 2, swap : swap + 2] = [[0, 1], [1, 0]]
    return matrix


def answers(word, m):
    total = np.eye(m, dtype=np.int64)
    for swap in word:
        total = swap_matrix(swap, m) @ total
    return tuple(total.argmax(0).tolist())
