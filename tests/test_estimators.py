"""The estimators, tested with scikit-learn's estimator checks and against its results."""

import pickle

import numpy as np
import pytest
from sklearn import decomposition
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from imgcompress.estimators import NMF, PCA, VQ, TruncatedSVD

DIGITS, DIGIT_LABELS = load_digits(return_X_y=True)


@pytest.mark.parametrize(
    "estimator",
    [TruncatedSVD(), PCA(), NMF(), VQ(), TruncatedSVD(2), PCA(2), NMF(2), NMF(2, loss="kl"), VQ(2)],
    ids=repr,
)
def test_estimator_passes_scikit_learn_checks(estimator):
    check_estimator(estimator, on_skip=None)


@pytest.mark.parametrize("n_components", [12, 0.9, "mle"])
def test_pca_in_pipeline_matches_scikit_learn(n_components):
    noisy_digits = DIGITS + np.random.default_rng(0).normal(size=DIGITS.shape)
    training_rows = noisy_digits[::2]
    test_rows = noisy_digits[1::2]
    pca = PCA(n_components)
    reference_pca = decomposition.PCA(n_components, svd_solver="full")

    pipeline = make_pipeline(pca, KNeighborsClassifier(1)).fit(training_rows, DIGIT_LABELS[::2])
    reference_pipeline = make_pipeline(reference_pca, KNeighborsClassifier(1)).fit(training_rows, DIGIT_LABELS[::2])

    np.testing.assert_array_equal(pipeline.predict(test_rows), reference_pipeline.predict(test_rows))
    for attribute in ("components_", "mean_", "singular_values_", "explained_variance_", "explained_variance_ratio_"):
        np.testing.assert_allclose(getattr(pca, attribute), getattr(reference_pca, attribute), atol=1e-6)


def test_vq_transform_is_one_hot_encoding_of_labels():
    vq = VQ(10).fit(DIGITS)

    one_hot_labels = vq.transform(DIGITS)

    np.testing.assert_array_equal(one_hot_labels.argmax(axis=1), vq.labels_)
    np.testing.assert_array_equal(vq.inverse_transform(one_hot_labels), vq.components_[vq.predict(DIGITS)])


def test_output_feature_names_have_class_name_prefix():
    assert list(VQ(10).fit(DIGITS).get_feature_names_out()[:2]) == ["vq0", "vq1"]


@pytest.mark.parametrize("shape", [(300, 12), (25, 60)], ids=str)
@pytest.mark.parametrize("n_components", [5, 0.9, "auto"])
def test_partial_fit_equals_fit_for_any_batches(shape, n_components):
    rng = np.random.default_rng(0)
    samples = 1e6 + rng.normal(size=shape) * 0.7 ** np.arange(shape[1])
    model = PCA(n_components)

    for batch in np.split(samples, [1, 3, 4, 20]):
        assert model.partial_fit(batch).components_.shape[1] == shape[1]

    expected_model = decomposition.PCA(PCA(n_components).fit(samples).n_components_, svd_solver="full")
    expected_model.fit(samples)
    assert model.n_samples_seen_ == len(samples)
    for name in ("components_", "explained_variance_", "explained_variance_ratio_", "mean_"):
        np.testing.assert_allclose(getattr(model, name), getattr(expected_model, name), atol=1e-5, err_msg=name)


def test_partial_fit_continues_fit_unless_its_samples_are_gone():
    model = PCA(5).fit(DIGITS[:900])
    unpickled_model = pickle.loads(pickle.dumps(model))

    model.partial_fit(DIGITS[900:])

    np.testing.assert_allclose(model.components_, decomposition.PCA(5).fit(DIGITS).components_, atol=1e-9)
    with pytest.raises(ValueError, match="not pickled"):
        unpickled_model.partial_fit(DIGITS[900:])


@pytest.mark.parametrize("method_name", ["fit", "partial_fit"])
def test_whitened_scores_match_scikit_learn(method_name):
    samples = np.random.default_rng(0).normal(size=(200, 8)) * np.arange(1, 9)
    expected_model = decomposition.PCA(4, whiten=True).fit(samples)

    model = getattr(PCA(4, whiten=True), method_name)(samples)

    scores = model.transform(samples)
    np.testing.assert_allclose(scores, expected_model.transform(samples), atol=1e-9)
    np.testing.assert_allclose(model.inverse_transform(scores), expected_model.inverse_transform(scores), atol=1e-9)
