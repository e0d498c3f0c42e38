"""One class on landmarks, judged by the exact machine on the same approximate kernel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel

import widemargin as wm
from widemargin._fitting import novelty

RANDOM = np.random.default_rng(0)
X, WEIGHT = RANDOM.normal(size=(500, 3)), RANDOM.integers(3, size=500)


def assert_optimal(model, weight=None):
    values = rbf_kernel(X, model.components_, gamma=model.gamma)
    gram = values @ np.linalg.solve(rbf_kernel(model.components_, gamma=model.gamma), values.T)
    kept = slice(None) if weight is None else np.flatnonzero(weight)
    peer = svm.OneClassSVM(kernel="precomputed", nu=model.nu, tol=1e-9)
    peer.fit(gram[kept][:, kept], sample_weight=None if weight is None else weight[kept])
    assert model.certificate_.status == "optimal"
    alpha, support = peer.dual_coef_[0], np.arange(500)[kept][peer.support_]
    assert model.certificate_.primal == pytest.approx(alpha @ gram[support][:, support] @ alpha / 2, rel=1e-5)
    assert_allclose(model.score_samples(X), gram[:, support] @ alpha, atol=2e-3 * model.offset_[0])
    assert model.nu == 1 or model.offset_ == pytest.approx(peer.offset_, rel=5e-3)


@pytest.mark.parametrize("weight", [None, WEIGHT])
@pytest.mark.parametrize(("nu", "gamma"), [(0.02, 0.1), (0.1, 0.5), (0.5, 0.3), (0.95, 0.3)])
def test_the_model_is_the_exact_one_of_its_kernel(nu, gamma, weight):
    assert_optimal(wm.OneClassSVM(nu=nu, gamma=gamma, n_components=25).fit(X, sample_weight=weight), weight)


@pytest.mark.parametrize("error", [30, 1 / 100])
def test_a_scale_that_the_sample_misjudged_is_corrected(monkeypatch, error):
    in_range = novelty._in_range
    monkeypatch.setattr(novelty, "_in_range", lambda problem, reach, limits: in_range(problem, reach * error, limits))
    assert_optimal(wm.OneClassSVM(nu=0.2, gamma=0.3, n_components=25).fit(X))


def test_many_rows_on_dask_are_saved_and_leave_out_their_share(tmp_path):
    rows = pytest.importorskip("dask.array").from_array(RANDOM.normal(size=(60_000, 4)), (25_000, 4))
    wm.save(wm.OneClassSVM(nu=0.05, gamma=0.1, n_components=40).fit(rows), tmp_path / "m.wm")
    model = wm.load(tmp_path / "m.wm")
    assert model.certificate_.status == "optimal"
    assert (model.predict(rows) < 0).mean().compute() == pytest.approx(0.05, abs=0.002)


@pytest.mark.parametrize("cell", [1, 30, 1e3, 1e4, 999999])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_huge_cell_leaves_the_share_of_outliers_at_nu(cell, weighted):
    random = np.random.default_rng(5)
    rows, weight = random.normal(size=(3000, 4)), random.integers(1, 4, size=3000) if weighted else None
    rows[7, 1] = cell
    model = wm.OneClassSVM(nu=0.1, n_components=100).fit(rows, sample_weight=weight)
    assert np.average(model.predict(rows) < 0, weights=weight) == pytest.approx(0.1, abs=0.01)
