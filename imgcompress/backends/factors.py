"""The result of a matrix factorization, and validation of input matrices."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from imgcompress.exceptions import InputError
from imgcompress.utils.caching import cached_property
from imgcompress.utils.units import parse_integer


@dataclass(frozen=True, eq=False)
class Factors:
    """A low-rank approximation ``matrix ≈ left @ right + mean`` of a matrix whose rows are samples.

    Attributes
    ----------
    codes : ndarray of shape (row_count, rank) or (row_count,)
        The left factor. For VQ, the index of the prototype of every row.
    right : ndarray of shape (rank, column_count)
        The right factor, with one component per row.
    rmse : float
        Root mean square error of the approximation.
    centered_rms : float
        Root mean square of the matrix about its column means.
    mean : ndarray of shape (column_count,) or None
        Column means for PCA, and None for the other methods.
    singular_values : ndarray of shape (rank,) or None
        Singular values in descending order for SVD and PCA, and None for the other methods.
    iterations : int
        Number of iterations of NMF or VQ.
    converged : bool
        False if NMF reached `max_iter` before its stopping criterion.
    loss : str or None
        Objective of NMF, and None for the other methods.
    rms : float
        Root mean square of the matrix.
    scale : ndarray of shape (column_count,) or None
        Column standard deviations for standardized PCA, where ``matrix ≈ left @ right * scale + mean``. The errors and
        the variances then refer to the standardized matrix.

    Notes
    -----
    The factors also have their textbook names: ``U @ diag(s) @ Vt`` for SVD and PCA, and ``W @ H`` for NMF and VQ.

    In the factors of an image, a row that is entirely no-data is NaN in `codes` (-1 for VQ), and such a column is NaN
    in `right` and `mean`.
    """

    codes: np.ndarray
    right: np.ndarray
    rmse: float
    centered_rms: float
    mean: np.ndarray | None = None
    singular_values: np.ndarray | None = None
    iterations: int = 0
    converged: bool = True
    loss: str | None = None
    rms: float = math.nan
    scale: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"<{self._format_summary()}>"

    def _repr_html_(self) -> str:
        from imgcompress.backends.display import format_factors_html

        heading = "Energy" if self._is_uncentered_svd else "Explained"
        fractions = self.energy_ratio if self._is_uncentered_svd else self.explained_variance_ratio
        shapes = self._get_named_shapes()
        return format_factors_html(self._format_summary(), shapes, self.singular_values, heading, fractions)

    def _format_summary(self) -> str:
        shape = f"{len(self.codes)} × {self.right.shape[1]}"
        fraction = f"{self.energy:.2%} of the energy" if self._is_uncentered_svd else f"{self.explained:.2%} explained"
        return f"Factors of a {shape} matrix: rank {self.rank}, {fraction}"

    def _get_named_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each factor by its textbook name."""
        left_shape = (len(self.codes), self.rank)
        if self.singular_values is None:
            shapes = {"W": left_shape, "H": self.right.shape}
        else:
            shapes = {"U": left_shape, "s": self.singular_values.shape, "Vt": self.right.shape}
        return shapes if self.mean is None else shapes | {"mean": self.mean.shape}

    @property
    def _is_uncentered_svd(self) -> bool:
        return self.singular_values is not None and self.mean is None

    @property
    def rank(self) -> int:
        """The number of components."""
        return len(self.right)

    @property
    def left(self) -> np.ndarray:
        """The dense left factor of shape (row_count, rank). For SVD and PCA, it is U times the singular values."""
        return self._expand_codes(self.codes)

    @cached_property
    def U(self) -> np.ndarray:
        """The left singular vectors of SVD and PCA, of shape (row_count, rank). Rows without scores are NaN."""
        self._require_singular_values("U")
        has_scores = self._is_valid_row
        # Unlike a division by the singular values, QR also yields unit vectors for singular values of 0.
        orthonormal_factor, triangular_factor = np.linalg.qr(self.codes[has_scores])
        left_vectors = np.full_like(self.codes, np.nan)
        left_vectors[has_scores] = orthonormal_factor * np.copysign(1, np.diag(triangular_factor))
        return left_vectors

    @property
    def s(self) -> np.ndarray:
        """The singular values of SVD and PCA, of shape (rank,)."""
        return self._require_singular_values("s")

    @property
    def Vt(self) -> np.ndarray:
        """The right singular vectors of SVD and PCA as rows, of shape (rank, column_count). An alias of `right`."""
        return self.right

    @property
    def W(self) -> np.ndarray:
        """The coefficients of NMF, or the one-hot labels of VQ. An alias of `left`."""
        return self.left

    @property
    def H(self) -> np.ndarray:
        """The basis of NMF, or the prototypes of VQ. An alias of `right`."""
        return self.right

    def _require_singular_values(self, attribute_name: str) -> np.ndarray:
        if self.singular_values is None:
            raise AttributeError(f"{attribute_name} requires the singular values of svd or pca; use W and H instead")
        return self.singular_values

    @property
    def energy(self) -> float:
        """The fraction of Σσ² that the approximation retains: ``1 - ‖matrix - approximation‖² / ‖matrix‖²``.

        PCA decomposes the centered matrix, so its `energy` equals `explained`.
        """
        return 1 - (self.rmse / self._decomposed_rms) ** 2 if self._decomposed_rms else 1.0

    @property
    def energy_ratio(self) -> np.ndarray:
        """The fraction σ² / Σσ² of every component of SVD and PCA, of shape (rank,). It never increases."""
        singular_values = self._require_singular_values("energy_ratio").astype(np.float64)
        if self._decomposed_rms == 0:
            return np.zeros(self.rank)
        row_count = np.count_nonzero(self._is_valid_row)
        column_count = np.count_nonzero(self._is_valid_column)
        return np.square(singular_values / self._decomposed_rms) / (row_count * column_count)

    @property
    def _decomposed_rms(self) -> float:
        return self.rms if self.mean is None else self.centered_rms

    @property
    def explained(self) -> float:
        """The fraction of the variance about the column means that the approximation explains."""
        if self.centered_rms == 0:
            return 1.0
        return 1 - (self.rmse / self.centered_rms) ** 2

    @property
    def explained_variance_ratio(self) -> np.ndarray:
        """The fraction of the variance that every component explains, of shape (rank,).

        For SVD and PCA, the definition is that of scikit-learn. NMF components are not orthogonal, so the value is the
        covariance of a component with the complete approximation, which can be negative. For VQ, it is the squared
        distance of a prototype from the mean, weighted by the cluster size.
        """
        if self.centered_rms == 0:
            return np.zeros(self.rank)
        if not (self._is_valid_row.all() and self._is_valid_column.all()):
            return self.select_rows(self._is_valid_row).select_columns(self._is_valid_column).explained_variance_ratio
        row_count = len(self.codes)
        rms_row_norm = self.centered_rms * np.sqrt(self.right.shape[1])
        if self.codes.ndim == 1:
            cluster_weights = np.bincount(self.codes, minlength=self.rank) / row_count
            prototypes = self.right / rms_row_norm
            weighted_mean = cluster_weights @ prototypes
            squared_distances = np.square(prototypes - weighted_mean).sum(axis=1)
            return cluster_weights * squared_distances
        code_means = self.codes.mean(axis=0, dtype=np.float64)
        deviations = (self.codes - code_means) / rms_row_norm
        code_covariance = deviations.T @ deviations / row_count
        return np.vecdot(code_covariance, self.right @ self.right.T)

    @property
    def _is_valid_row(self) -> np.ndarray:
        return self.codes >= 0 if self.codes.ndim == 1 else ~np.isnan(self.codes[:, 0])

    @property
    def _is_valid_column(self) -> np.ndarray:
        return ~np.isnan(self.right[0])

    def select_rows(self, rows: slice | np.ndarray) -> "Factors":
        """Return the factors of ``matrix[rows]``, with the error statistics of the complete matrix."""
        return replace(self, codes=self.codes[rows])

    def select_columns(self, columns: slice | np.ndarray) -> "Factors":
        """Return the factors of ``matrix[:, columns]``, with the error statistics of the complete matrix."""
        mean = None if self.mean is None else self.mean[columns]
        scale = None if self.scale is None else self.scale[columns]
        return replace(self, right=self.right[:, columns], mean=mean, scale=scale)

    def reconstruct(self, rank: int | None = None) -> np.ndarray:
        """Compute the approximation of the matrix.

        Parameters
        ----------
        rank : int, optional
            Number of leading components to use; all by default. VQ uses its `rank` most frequent prototypes.

        Returns
        -------
        ndarray of shape (row_count, column_count)
            ``left @ right + mean``.
        """
        if rank is not None:
            rank = parse_integer("rank", rank, 1)
        component_slice = slice(rank)
        if self.codes.ndim == 2:
            return self._multiply_factors(self.codes[:, component_slice], self.right[component_slice])
        if not self._is_valid_row.all():
            approximation = np.full((len(self.codes), self.right.shape[1]), np.nan, self.right.dtype)
            approximation[self._is_valid_row] = self.select_rows(self._is_valid_row).reconstruct(rank)
            return approximation
        if rank is None:
            return self.right[self.codes]
        cluster_sizes = np.bincount(self.codes, minlength=self.rank)
        frequency_order = np.argsort(-cluster_sizes, kind="stable")
        frequent_factors = replace(self, right=self.right[frequency_order[component_slice]])
        replacement_prototypes = frequent_factors.right[frequent_factors.codes_for(self.right)]
        return replacement_prototypes[self.codes]

    def codes_for(self, matrix: ArrayLike) -> np.ndarray:
        """Compute the optimal `codes` of new rows, with `right` and `mean` fixed.

        Parameters
        ----------
        matrix : array-like of shape (new_row_count, column_count)
            Finite real values, which must be non-negative for NMF.

        Returns
        -------
        ndarray of shape (new_row_count, rank) or (new_row_count,)
            The left factor. For VQ, the index of the nearest prototype of every row.

        Raises
        ------
        InputError
            If `matrix` does not have shape (new_row_count, column_count), or contains non-finite values or, for NMF,
            negative values.
        """
        from imgcompress.backends import projection

        rows = validate_matrix(matrix, self.right.shape[1])
        if not self._is_valid_column.all():
            return self.select_columns(self._is_valid_column).codes_for(rows[:, self._is_valid_column])
        if self.codes.ndim == 1:
            return projection.find_nearest_prototypes(rows, self.right)
        if self.loss:
            return projection.project_rows_non_negative(rows, self.right, self.loss)
        is_orthonormal = self.singular_values is not None
        return projection.project_least_squares(rows, self.right, self.mean, self.scale, is_orthonormal=is_orthonormal)

    def transform(self, matrix: ArrayLike) -> np.ndarray:
        """Compute the dense left factor of new rows, with `right` and `mean` fixed.

        Parameters
        ----------
        matrix : array-like of shape (new_row_count, column_count)
            Finite real values, which must be non-negative for NMF.

        Returns
        -------
        ndarray of shape (new_row_count, rank)
            The left factor, which is one-hot for VQ.

        Raises
        ------
        InputError
            If `matrix` does not have shape (new_row_count, column_count), or contains non-finite values or, for NMF,
            negative values.
        """
        return self._expand_codes(self.codes_for(matrix))

    def inverse_transform(self, left: ArrayLike) -> np.ndarray:
        """Reconstruct rows from their left factor.

        Parameters
        ----------
        left : array-like of shape (new_row_count, rank)
            A dense left factor, such as the result of `transform`.

        Returns
        -------
        ndarray of shape (new_row_count, column_count)
            ``left @ right + mean``.

        Raises
        ------
        InputError
            If `left` is not a real matrix with `rank` columns.
        """
        left_factor = validate_matrix(left, self.rank, parameter_name="left")
        return self._multiply_factors(left_factor, self.right)

    def _multiply_factors(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if self.scale is not None:
            right = right * self.scale
        if self.mean is None:
            return left @ right
        return left @ right + self.mean

    def _expand_codes(self, codes: np.ndarray) -> np.ndarray:
        """Return dense codes unchanged, and prototype indices in one-hot encoding."""
        if codes.ndim == 2:
            return codes
        return (codes[:, None] == np.arange(self.rank)).astype(self.right.dtype)


def validate_matrix(matrix: ArrayLike, column_count: int | None = None, parameter_name: str = "matrix") -> np.ndarray:
    """Convert `matrix` to a non-empty 2-D array of real numbers, with `column_count` columns unless it is None.

    Error messages refer to `matrix` as `parameter_name`.
    """
    if np.ma.is_masked(matrix):
        masked_count = np.ma.count_masked(matrix)
        raise InputError(
            f"{parameter_name} has {masked_count:,} masked entries; expected 0 (use {parameter_name}.filled())"
        )
    try:
        values = np.asarray(matrix)
    except ValueError as error:
        raise InputError(f"the rows of {parameter_name} differ in length; expected a rectangular array") from error
    if values.ndim != 2:
        hint = (
            f"reshape it to (-1, {column_count})" if column_count else "pass a color image or a file to approximate()"
        )
        raise InputError(f"{parameter_name} must have 2 dimensions, not {values.ndim}; {hint}")
    if values.dtype.kind not in "buif":
        raise InputError(f"{parameter_name} has dtype {values.dtype}; expected real numbers (bool, integer or float)")
    if values.size == 0:
        raise InputError(
            f"{parameter_name} has shape {values.shape}; expected at least 1 row and 1 column of real numbers"
        )
    if column_count and values.shape[1] != column_count:
        raise InputError(
            f"{parameter_name} must have {column_count} columns to match the factors, not {values.shape[1]}"
        )
    if values.itemsize > np.dtype(np.float64).itemsize:
        return values.astype(np.float64)
    return values


@np.errstate(over="ignore")
def cast_factors(factors: Factors, input_dtype: np.dtype) -> Factors:
    """Cast the floating-point arrays to the result dtype for `input_dtype`, regardless of the solver precision."""
    result_dtype = np.promote_types(input_dtype, np.float32)
    arrays = (factors.codes, factors.right, factors.mean, factors.scale, factors.singular_values)
    if all(array is None or array.dtype == result_dtype for array in arrays):
        return factors

    def cast_array(array: np.ndarray) -> np.ndarray:
        return array.astype(result_dtype, copy=False) if array.dtype.kind == "f" else array

    def cast_optional_array(array: np.ndarray | None) -> np.ndarray | None:
        return None if array is None else cast_array(array)

    return replace(
        factors,
        codes=cast_array(factors.codes),
        right=cast_array(factors.right),
        mean=cast_optional_array(factors.mean),
        scale=cast_optional_array(factors.scale),
        singular_values=cast_optional_array(factors.singular_values),
    )
