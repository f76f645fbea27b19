"""SVD, PCA, NMF and VQ as scikit-learn transformers. This module requires the `sklearn` extra."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from imgcompress.backends.factors import Factors
from imgcompress.backends.nmf import nmf
from imgcompress.backends.parameters import parse_rank_or_fraction
from imgcompress.backends.pca import pca
from imgcompress.backends.scatter import ScatterMatrix
from imgcompress.backends.svd import svd
from imgcompress.backends.vq import vq
from imgcompress.options.methods import DEFAULT_LOSS, DEFAULT_MAX_ITER, DEFAULT_TOL
from imgcompress.options.target import Rank

__all__ = ["NMF", "PCA", "VQ", "TruncatedSVD"]

_RandomState = int | np.random.RandomState | None
_FLOAT_DTYPES = [np.float64, np.float32]
_DECOMPOSITION_ATTRIBUTES = (
    "factors_",
    "components_",
    "n_components_",
    "mean_",
    "singular_values_",
    "explained_variance_",
    "explained_variance_ratio_",
    "_n_features_out",
)


class _BaseFactorization(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The transformer interface of a back end. A subclass implements `_fit_factors`."""

    def __init__(self, n_components: Rank | None = None, *, random_state: _RandomState = 0) -> None:
        self.n_components = n_components
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit the components to the rows of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training data.
        y : object, optional
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(np.iinfo(np.int32).max)
        samples = self._validate_samples(X, reset=True)
        factors = self._fit_factors(samples, int(seed))
        self._set_factor_attributes(factors, factors.explained_variance_ratio)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Compute the left factor of `X` for the fitted components.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            New data.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            The coefficients of every sample.
        """
        check_is_fitted(self)
        return self.factors_.transform(self._validate_samples(X))

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Reconstruct samples from their coefficients.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components_)
            Coefficients, such as the result of `transform`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The reconstructed samples.
        """
        check_is_fitted(self)
        return self.factors_.inverse_transform(check_array(X, dtype=_FLOAT_DTYPES))

    def _fit_factors(self, X: np.ndarray, seed: int) -> Factors:
        """Factorize `X`, and set the fitted attributes that are specific to the method."""
        raise NotImplementedError

    def _set_factor_attributes(self, factors: Factors, explained_variance_ratio: np.ndarray) -> None:
        self.factors_ = factors
        self.components_ = factors.right
        self.n_components_ = factors.rank
        self.explained_variance_ratio_ = explained_variance_ratio
        self._n_features_out = factors.rank

    def _validate_samples(self, X: ArrayLike, reset: bool = False) -> np.ndarray:
        requires_non_negative = self.__sklearn_tags__().input_tags.positive_only
        return validate_data(self, X, dtype=_FLOAT_DTYPES, reset=reset, ensure_non_negative=requires_non_negative)

    def _get_target_arguments(self, shape: tuple[int, ...]) -> dict[str, Any]:
        """Convert `n_components` to the `rank` or `variance` argument of `svd` and `pca`."""
        if isinstance(self.n_components, float | np.floating) and self.n_components < 1:
            return {"variance": self.n_components}
        rank = min(shape) if self.n_components is None else self.n_components
        return {"rank": rank}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class TruncatedSVD(_BaseFactorization):
    """Truncated singular value decomposition, computed by `imgcompress.svd`.

    Parameters
    ----------
    n_components : int, float or "auto", optional
        Number of components, or the fraction of the variance to explain if it is below 1. "auto" applies the
        Gavish–Donoho threshold. The default is all components.
    random_state : int, RandomState or None, default 0
        Seed of the initial Lanczos block.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        Right singular vectors.
    n_components_ : int
        Number of fitted components.
    singular_values_ : ndarray of shape (n_components_,)
        Singular values in descending order.
    explained_variance_ratio_ : ndarray of shape (n_components_,)
        Fraction of the variance that every component explains.
    factors_ : Factors
        The complete factorization of the training data.
    """

    def _fit_factors(self, X: np.ndarray, seed: int) -> Factors:
        factors = svd(X, **self._get_target_arguments(X.shape), seed=seed)
        self.singular_values_ = factors.singular_values
        return factors


class PCA(_BaseFactorization):
    """Principal component analysis, computed by `imgcompress.pca`.

    Parameters
    ----------
    n_components : int, float, "auto" or "mle", optional
        Number of components, or the fraction of the variance to explain if it is below 1. "auto" applies the
        Gavish–Donoho threshold, and "mle" applies Minka's estimate. The default is all components.
    whiten : bool, default False
        Whether `transform` scales every score to unit variance.
    random_state : int, RandomState or None, default 0
        Seed of the initial Lanczos block.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        Principal axes.
    n_components_ : int
        Number of fitted components.
    mean_ : ndarray of shape (n_features,)
        Mean of the training data.
    singular_values_ : ndarray of shape (n_components_,)
        Singular values of the centered training data.
    explained_variance_ : ndarray of shape (n_components_,)
        Sample variance along every principal axis.
    explained_variance_ratio_ : ndarray of shape (n_components_,)
        Fraction of the variance that every component explains.
    n_samples_seen_ : int
        Number of training samples.
    factors_ : Factors
        The complete factorization of the training data. After `partial_fit`, it has no rows.
    """

    def __init__(
        self, n_components: Rank | None = None, *, whiten: bool = False, random_state: _RandomState = 0
    ) -> None:
        super().__init__(n_components, random_state=random_state)
        self.whiten = whiten

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Add a batch of samples. The result equals that of `fit` on all batches, regardless of their sizes.

        The state is the scatter matrix, or a factor of it while there are fewer samples than features. The
        decomposition is deferred until a fitted attribute is used.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The next batch.
        y : object, optional
            Ignored.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If the samples of a preceding `fit` have been modified, or were omitted by pickling.
        """
        is_first_batch = not hasattr(self, "n_samples_seen_")
        samples = self._validate_samples(X, reset=is_first_batch)
        if not hasattr(self, "_scatter"):
            self._scatter = ScatterMatrix(samples.shape[1], samples.dtype) if is_first_batch else self._resume_fit()
        self._scatter.add_rows(samples)
        self.n_samples_seen_ = self._scatter.row_count
        for name in _DECOMPOSITION_ATTRIBUTES:
            self.__dict__.pop(name, None)
        return self

    def _resume_fit(self) -> ScatterMatrix:
        """Return the scatter matrix of the samples of `fit`, which would be slower if it computed that matrix."""
        samples = self.__dict__.pop("_fitted_samples", None)
        if samples is not None:
            scatter = ScatterMatrix(samples.shape[1], samples.dtype)
            scatter.add_rows(samples)
            if math.isclose(scatter.variance, self.factors_.centered_rms**2 * samples.size, rel_tol=1e-4):
                return scatter
        raise ValueError("the samples of fit were modified or not pickled; expected partial_fit for every batch")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_fitted_samples"}

    def __getattr__(self, name: str) -> Any:
        scatter = vars(self).get("_scatter")
        if scatter is None or name not in _DECOMPOSITION_ATTRIBUTES:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        target_arguments = self._get_target_arguments((scatter.row_count, self.n_features_in_))
        rank = parse_rank_or_fraction("pca", target_arguments.get("rank"), target_arguments.get("variance"))
        factors = scatter.compute_factors(rank)
        self._set_variance_attributes(factors, scatter.row_count)
        self._set_factor_attributes(factors, np.square(factors.s) / (scatter.variance or 1))
        return vars(self)[name]

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Compute the scores of `X`, of shape (n_samples, n_components_), which `whiten` scales to unit variance."""
        scores = super().transform(X)
        return scores / self._get_score_deviations() if self.whiten else scores

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Reconstruct samples of shape (n_samples, n_features) from the result of `transform`."""
        check_is_fitted(self)
        scores = check_array(X, dtype=_FLOAT_DTYPES)
        return super().inverse_transform(scores * self._get_score_deviations() if self.whiten else scores)

    def _get_score_deviations(self) -> np.ndarray:
        deviations = np.sqrt(self.explained_variance_)
        # Whitening a component without variance would only amplify rounding errors.
        return np.where(deviations > np.finfo(deviations.dtype).eps * deviations[0], deviations, 1)

    def _fit_factors(self, X: np.ndarray, seed: int) -> Factors:
        self.__dict__.pop("_scatter", None)
        self._fitted_samples = X
        factors = pca(X, **self._get_target_arguments(X.shape), seed=seed)
        self._set_variance_attributes(factors, len(X))
        return factors

    def _set_variance_attributes(self, factors: Factors, sample_count: int) -> None:
        self.n_samples_seen_ = sample_count
        self.mean_ = factors.mean
        self.singular_values_ = factors.s
        self.explained_variance_ = self.singular_values_**2 / max(sample_count - 1, 1)


class NMF(_BaseFactorization):
    """Non-negative matrix factorization, computed by `imgcompress.nmf`.

    Parameters
    ----------
    n_components : int, optional
        Number of components. The default is 32.
    loss : {"frobenius", "kl"}, default "frobenius"
        The objective: the squared error, or the generalized Kullback–Leibler divergence.
    max_iter : int, default 300
        Maximum number of iterations.
    tol : float, default 0.03
        Tolerance of the stopping criterion; see `imgcompress.nmf`.
    random_state : int, RandomState or None, default 0
        Seed of the truncated SVD that initializes the factors.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        Non-negative components.
    n_components_ : int
        Number of fitted components.
    n_iter_ : int
        Number of iterations.
    explained_variance_ratio_ : ndarray of shape (n_components_,)
        Contribution of every component to the explained variance; see `Factors.explained_variance_ratio`.
    factors_ : Factors
        The complete factorization of the training data.
    """

    n_components: int | None

    def __init__(
        self,
        n_components: int | None = None,
        *,
        loss: str = DEFAULT_LOSS,
        max_iter: int = DEFAULT_MAX_ITER,
        tol: float = DEFAULT_TOL,
        random_state: _RandomState = 0,
    ) -> None:
        super().__init__(n_components, random_state=random_state)
        self.loss = loss
        self.max_iter = max_iter
        self.tol = tol

    def _fit_factors(self, X: np.ndarray, seed: int) -> Factors:
        factors = nmf(X, self.n_components, loss=self.loss, max_iter=self.max_iter, tol=self.tol, seed=seed)
        self.n_iter_ = max(factors.iterations, 1)  # scikit-learn counts a direct solution as one iteration.
        return factors

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags


class VQ(_BaseFactorization):
    """Vector quantization by k-means, computed by `imgcompress.vq`. `transform` returns one-hot rows.

    Parameters
    ----------
    n_components : int, optional
        Number of prototypes. The default is 32.
    random_state : int, RandomState or None, default 0
        Seed of the row sampling and of the k-means++ initialization.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        Prototypes.
    n_components_ : int
        Number of fitted prototypes.
    labels_ : ndarray of shape (n_samples,)
        Index of the nearest prototype of every training sample.
    explained_variance_ratio_ : ndarray of shape (n_components_,)
        Contribution of every prototype to the explained variance; see `Factors.explained_variance_ratio`.
    factors_ : Factors
        The complete factorization of the training data.
    """

    n_components: int | None

    def _fit_factors(self, X: np.ndarray, seed: int) -> Factors:
        factors = vq(X, self.n_components, seed=seed)
        self.labels_ = factors.codes_for(X)
        return factors

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Find the nearest prototype of every row of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            New data.

        Returns
        -------
        ndarray of shape (n_samples,)
            Row indices into `components_`.
        """
        check_is_fitted(self)
        return self.factors_.codes_for(self._validate_samples(X))
