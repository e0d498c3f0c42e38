"""The suites of a statistician's logistic regression: a fit with its table, factors and bounds, and Firth's fit."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

import widemargin
from benchmarks.linear import Load
from benchmarks.measure import Contender
from benchmarks.table import Race

SHAPES = (1_000_000, 50), (20_000, 300)
_WARM_UP_ROWS = 5000


def _rows(n_rows: int, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Columns that share a factor, with a fifth of them binary."""
    random = np.random.default_rng(n_columns)
    X = random.normal(size=(n_rows, n_columns)) + random.normal(size=(n_rows, 1)) / 2
    X[:, ::5] = X[:, ::5] > 1
    return X, 1.0 * (random.random(n_rows) < expit(2 * X @ random.normal(size=n_columns) / n_columns**0.5 - 1))


def _race(name: str, shape: tuple[int, int], ours: Callable[..., Any], peers: dict[str, Callable[..., Any]]) -> Race:
    """Each function gives some figures, on which a peer must agree with us."""
    X, y = _rows(*shape)

    def contender(run: Callable[..., Any]) -> Contender:
        return Contender(partial(run, X, y), np.asarray, partial(run, X[:_WARM_UP_ROWS], y[:_WARM_UP_ROWS]))

    def disagreement(theirs: Any, own: Any) -> str:
        share = np.abs(theirs - own).max() / np.abs(own).max()
        return f"off by {share:.0e}" if share > 1e-2 else ""

    builders = {peer: partial(contender, run) for peer, run in peers.items()}
    title = f"{shape[0]:,} x {shape[1]}{name}"
    return Race(title, partial(contender, ours), builders, remark=disagreement, has_second_ratio=len(peers) > 1)


def _glum(**settings: Any) -> Any:
    from glum import GeneralizedLinearRegressor

    return GeneralizedLinearRegressor(family="binomial", **settings)


def tables(_: Load) -> Iterator[Race]:
    def ours(X: np.ndarray, y: np.ndarray) -> Any:
        return widemargin.inference(widemargin.LogisticRegression(C=np.inf).fit(X, y), X, y).standard_errors

    def statsmodels(X: np.ndarray, y: np.ndarray) -> Any:
        from statsmodels.api import Logit, add_constant

        return Logit(y, add_constant(X)).fit(disp=0).bse

    def glum(X: np.ndarray, y: np.ndarray) -> Any:
        return _glum(alpha=0).fit(X, y).coef_table(X, y, robust=False, dispersion=1)["se"].to_numpy()

    for shape in SHAPES:
        yield _race("", shape, ours, {"statsmodels": statsmodels, "glum": glum})


def _ours_by_column(l1_ratio: float, factor: Any, lower: Any, X: np.ndarray, y: np.ndarray) -> Any:
    model = widemargin.LogisticRegression(C=0.01, l1_ratio=l1_ratio, penalty_factor=factor, bounds=(lower, None))
    assert model.fit(X, y).certificate_.status == "optimal"
    return model.coef_[0]


def _glum_by_column(l1_ratio: float, factor: Any, lower: Any, X: np.ndarray, y: np.ndarray) -> Any:
    factors = {} if factor is None else {"P1": factor, "P2": factor}
    return _glum(alpha=100 / len(y), l1_ratio=l1_ratio, lower_bounds=lower, **factors).fit(X, y).coef_


def by_column(_: Load) -> Iterator[Race]:
    for shape in SHAPES:
        factor, lower = np.arange(shape[1]) % 5.0, np.where(np.arange(shape[1]) % 2, 0, -np.inf)
        for name, terms in {
            "bounds": (0, None, lower),
            "factors": (0, factor, None),
            "L1, factors": (1, factor, None),
        }.items():
            yield _race(
                f", {name}", shape, partial(_ours_by_column, *terms), {"glum": partial(_glum_by_column, *terms)}
            )


def firth(_: Load) -> Iterator[Race]:
    def ours(X: np.ndarray, y: np.ndarray) -> Any:
        return widemargin.LogisticRegression(penalty="firth").fit(X, y).coef_[0]

    def firthmodels(backend: str, X: np.ndarray, y: np.ndarray) -> Any:
        from firthmodels import FirthLogisticRegression

        return FirthLogisticRegression(backend=backend).fit(X, y).coef_

    race = _race(
        "", (10_000, 50), ours, {f"firthmodels, {each}": partial(firthmodels, each) for each in ("numba", "numpy")}
    )
    race.has_second_ratio = False
    yield race
