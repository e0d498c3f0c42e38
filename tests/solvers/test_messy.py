"""Ordinary, messy data, on which every fit must end with a proof."""

import numpy as np
import pytest

import widemargin as wm
from tests import messy_sweep
from tests.cones import joint_optimum
from tests.judges import logistic_bounds, noisy_classes
from tests.linear_sweep import Draw


def classes_of(Z, k, noise, random):
    scores = Z @ random.normal(size=(Z.shape[1], k))
    return np.argmax(2 * (scores - scores.mean(axis=0)) / scores.std() + noise * random.gumbel(size=scores.shape), 1)


def judged(model, X, y):
    return messy_sweep.outcome(Draw(model, X, y, np.ones(len(X)), "dense", []))


@pytest.mark.parametrize("seed", range(3 * len(messy_sweep.MODELS)))
def test_messy_tables_end_with_a_true_proof(seed):
    assert messy_sweep.outcome(messy_sweep.draw(seed + 100)) in ("optimal", "refused", "no direction")


@pytest.mark.parametrize("seed", [500803, 501347, 501415])
def test_rounding_the_intercept_of_unix_times_does_not_spoil_the_proof(seed):
    assert messy_sweep.outcome(messy_sweep.draw(seed)) == "optimal"


@pytest.mark.parametrize("cell", [999_999, -999_999_999])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "model",
    [wm.LogisticRegression(l1_ratio=1), wm.LogisticRegression(l1_ratio=0.5), wm.LinearSVC(penalty="l1")],
    ids=repr,
)
def test_one_huge_cell_under_l1(model, n_classes, cell):
    random = np.random.default_rng(1)
    X = random.normal(size=(300, 10))
    y = classes_of(X, n_classes, 1, random)
    X[7, 3] = cell
    assert judged(model, X, y) == "optimal"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["money", "codes"])
def test_crammer_singer_on_unscaled_columns(kind, seed):
    random = np.random.default_rng(seed)
    Z = random.normal(size=(400, 3))
    y = classes_of(Z, 5, 0.01 if kind == "money" else 1, random)
    y = np.unique(y, return_inverse=True)[1]
    X = np.exp(10 + 1.5 * Z).round() if kind == "money" else np.where(random.random(Z.shape) < 0.02, -999, Z)
    model = wm.LinearSVC(multi_class="crammer_singer")
    assert judged(model, X, y) == "optimal"
    assert model.certificate_.primal <= (1 + 2e-6) * joint_optimum(X, y, np.ones(len(y)))


@pytest.mark.parametrize("factor", [100, 1000, 10_000])
def test_one_long_row_under_one_class(factor):
    X = np.random.default_rng(5).lognormal(size=(1000, 4))
    X[0] *= factor
    assert judged(wm.OneClassSVM(kernel="poly", gamma=1.0), X, np.ones(1000)) == "optimal"


def test_a_nu_that_leaves_no_direction_is_proved_to():
    random = np.random.default_rng(0)
    Z = random.normal(size=(3000, 3))
    X, y = np.exp(10 + 1.5 * Z).round(), classes_of(Z, 2, 3, random)
    with pytest.raises(ValueError, match=r"w = 0 .* to the precision of the kernel's values.* Raise nu, or scale"):
        wm.NuSVC().fit(X, y)
    assert judged(wm.NuSVC(nu=0.9), Z[:600], y[:600]) == "optimal"


@pytest.mark.parametrize("C", [0.01, 0.03, 0.1])
def test_sweeps_of_a_smooth_loss_do_not_rest_short_of_the_optimum(C, used):
    X, y = noisy_classes(572, 476)
    primal, dual = logistic_bounds(wm.LogisticRegression(C=C, n_jobs=1).fit(X, y), X, y)
    assert primal - dual <= 1e-6 * primal
    assert used == ["smooth_sweeps"]
