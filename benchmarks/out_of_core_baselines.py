"""PCA with scores of a .npy stack that is not loaded, as a user would script it.

Usage: python -m benchmarks.out_of_core_baselines {gram,incremental} STACK.npy RANK
"""

import argparse
from pathlib import Path

import numpy as np

_BLOCK_ROW_COUNT = 10_000


def compute_gram_scores(matrix: np.ndarray, rank: int) -> np.ndarray:
    """Sum the Gram matrix in one pass over row blocks, and project the rows in a second pass."""
    row_count, column_count = matrix.shape
    blocks = [matrix[start : start + _BLOCK_ROW_COUNT] for start in range(0, row_count, _BLOCK_ROW_COUNT)]
    gram_matrix = np.zeros((column_count, column_count))
    column_sums = np.zeros(column_count)
    for block in blocks:
        rows = block.astype(np.float32)
        gram_matrix += rows.T @ rows
        column_sums += rows.sum(axis=0)
    mean = column_sums / row_count
    _, eigenvectors = np.linalg.eigh(gram_matrix - row_count * np.outer(mean, mean))
    axes = eigenvectors[:, : -rank - 1 : -1].astype(np.float32)
    return np.concatenate([(block - mean.astype(np.float32)) @ axes for block in blocks])


def compute_incremental_scores(matrix: np.ndarray, rank: int) -> np.ndarray:
    """Fit scikit-learn's `IncrementalPCA` with its default batch size, and transform the rows."""
    from sklearn.decomposition import IncrementalPCA

    return IncrementalPCA(rank).fit_transform(matrix)


def main() -> None:
    functions = {"gram": compute_gram_scores, "incremental": compute_incremental_scores}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=functions)
    parser.add_argument("path", type=Path)
    parser.add_argument("rank", type=int)
    arguments = parser.parse_args()
    stack = np.load(arguments.path, mmap_mode="r")
    functions[arguments.name](stack.reshape(len(stack), -1), arguments.rank)


if __name__ == "__main__":
    main()
