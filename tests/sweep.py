"""Random problems with extreme scales, weights and C, each judged in exact arithmetic by code of its own.

`python -m tests.sweep FIRST COUNT` runs a long stretch of them. The tests run a short one.
"""

import math
import sys
import warnings
from collections import Counter
from fractions import Fraction

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.base import is_regressor

import widemargin as wm

exact = np.vectorize(Fraction, otypes=[object])
KERNELS = ["rbf", "linear", "rbf", "poly", "laplacian"]
NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR", "LogisticRegression"]


def draw(seed):
    random = np.random.default_rng(seed)

    def between(low, high, size=None):
        return 10 ** random.uniform(low, high, size)

    name, rows, columns = NAMES[seed % len(NAMES)], random.choice([8, 40, 150, 400]), random.integers(1, 8)
    X = random.normal(size=(rows, columns))
    score = X @ random.normal(size=columns)
    score += random.choice([0, 0.1, 1]) * random.normal(size=rows)
    y = score * between(-3, 3) if "SVR" in name else (score > np.median(score)).astype(int)
    options = {"nu": random.uniform(0.05, 0.9)} if name in ("NuSVC", "NuSVR", "OneClassSVM") else {}
    if name not in ("NuSVC", "OneClassSVM"):
        options["C"] = between(-4, 6)
    if name.startswith("LinearSV"):
        options["loss"] = random.choice(["", "squared_"]) + ("hinge" if name == "LinearSVC" else "epsilon_insensitive")
    elif name != "LogisticRegression":
        options["kernel"] = KERNELS[seed // len(NAMES) % len(KERNELS)]
    if name == "OneClassSVM" and options["kernel"] in ("linear", "poly"):
        X += 4  # Around the origin the optimum is zero, and has no relative gap.
    X = X * between(-4, 4, columns if random.random() < 0.6 else 1)
    weight = between(-4, 4, rows) if random.random() < 0.5 else np.ones(rows)
    return getattr(wm, name)(**options), X, y, weight


def whole(values):
    """As integers over one denominator, whose arithmetic is far quicker than that of fractions."""
    fractions = exact(values)
    denominator = max((each.denominator for each in fractions.flat), default=1)
    return np.frompyfunc(int, 1, 1)(fractions * denominator), denominator


def kernel_scores(model, X, weight):
    """Polynomials are exact. Exponentials are right to a rounding, since they are made from differences."""
    mean = np.average(X.mean(axis=1), weights=weight)
    gamma = 1 / np.average(((X - mean) ** 2).sum(axis=1), weights=weight) if model.gamma == "scale" else model.gamma
    factors = model.dual_coef_[0]
    if model.kernel == "poly":
        (rows, unit), ((slope, constant), below), (factors, last) = map(whole, (X, [gamma, model.coef0], factors))
        matrix = (slope * (rows @ rows[model.support_].T) + constant * unit**2) ** model.degree
        return matrix @ factors * Fraction(1, (below * unit**2) ** model.degree * last)
    matrix = np.exp(-gamma * cdist(X, X[model.support_], "sqeuclidean" if model.kernel == "rbf" else "cityblock"))
    (a, b), (c, d) = ((high := 134217729 * v - (134217729 * v - v), v - high) for v in (matrix, factors))
    terms = np.hstack([a * c, a * d, b * c, b * d]).tolist()
    return np.array([Fraction(total := math.fsum(row)) + Fraction(math.fsum([*row, -total])) for row in terms])


def logistic_bounds(model, X, y, weight):
    w, signs, cost = model.coef_[0], 2 * y - 1, model.C * weight
    margins = (signs * (exact(X) @ exact(w) + Fraction(model.intercept_[0]))).astype(float)
    primal, wrong = w @ w / 2 + cost @ np.logaddexp(0, -margins), expit(-margins)
    masses = [math.fsum((cost * wrong)[y == label]) for label in (0, 1)]
    wrong *= np.divide(min(masses), masses)[y]
    beta = exact(signs * cost * wrong)
    beta[np.argmax(cost * wrong * (1 - wrong))] -= beta.sum()
    entropy = -cost @ (wrong * np.log(wrong + 1e-320) + (1 - wrong) * np.log1p(-np.minimum(wrong, 1 - 1e-16)))
    return primal, entropy - float(np.sum((beta @ exact(X)) ** 2)) / 2


def true_bounds(model, X, y, weight):
    """The two objectives of a two-class, one-class or regression fit, from its public attributes."""
    name = type(model).__name__
    if name == "LogisticRegression":
        return logistic_bounds(model, X, y, weight)
    beta, b = np.zeros(len(X)), Fraction(np.ravel(model.intercept_)[0])
    beta[model.support_] = model.dual_coef_[0]
    if hasattr(model, "coef_"):
        w, beta = exact(np.ravel(model.coef_)), exact(beta)
        scores, model_square, square = exact(X) @ w, w @ w, np.sum((beta @ exact(X)) ** 2)
    else:
        scores, beta = kernel_scores(model, X, weight), exact(beta)
        model_square = square = beta @ scores
    cost, mass = exact(weight * getattr(model, "C", 1.0)), np.abs(beta).sum()
    total, target = Fraction(getattr(model, "nu", 0)) * cost.sum(), exact(y if is_regressor(model) else 2.0 * y - 1)
    squared, scale = getattr(model, "loss", "").startswith("squared"), total / mass if name == "NuSVC" else 1
    assert squared or (scale * np.abs(beta) <= cost * (1 + 1e-9)).all()
    assert abs(beta.sum() - total * (name == "OneClassSVM")) <= (1e-9 * mass if total else 0)
    if name == "OneClassSVM":
        return square / 2, -b * total - cost @ np.maximum(-scores - b, 0) - model_square / 2
    depth = np.abs(target - scores - b) if is_regressor(model) else 1 - target * (scores + b)
    assert is_regressor(model) or (beta * target >= 0).all()
    if name == "NuSVC":
        return scale**2 * square / 2, scale * (total - cost @ np.maximum(depth, 0)) - scale**2 * model_square / 2
    epsilon = Fraction(getattr(model, "epsilon", 0))
    dual = beta @ target - epsilon * mass - square / 2 - squared * np.sum(beta**2 / cost) / 4
    if name == "NuSVR":
        assert mass <= total * (1 + 1e-9)
        order = np.argsort(-depth)
        epsilon = depth[order][min(np.searchsorted(cost[order].cumsum(), total), len(X) - 1)]
    return model_square / 2 + total * epsilon + cost @ np.maximum(depth - epsilon, 0) ** (1 + squared), dual


def is_false_claim(model, X, y, weight):
    primal, dual = true_bounds(model, X, y, weight)
    tol = model.tol or (1e-6 if hasattr(model, "coef_") else 1e-4)
    proof = model.certificate_
    return primal - dual > tol * primal or max(abs(proof.primal - primal), abs(proof.dual - dual)) > tol * primal


def outcome(seed):
    """A status; "false" for an "optimal" that is not; or "refused", where nu does not suit the classes."""
    model, X, y, weight = draw(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        try:
            model.fit(X, y, sample_weight=weight)
        except ValueError as error:
            if isinstance(model, wm.NuSVC) and ("infeasible" in str(error) or "w = 0" in str(error)):
                return "refused"
            raise
    status = str(model.certificate_.status)
    return "false" if status == "optimal" and is_false_claim(model, X, y, weight) else status


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    outcomes = Counter()
    for seed in range(first, first + count):
        outcomes[found := outcome(seed)] += 1
        if found not in ("optimal", "refused"):
            model, X, _, weight = draw(seed)
            print(seed, found, " ".join(repr(model).split()), X.shape, f"weights up to {weight.max():.0e}", flush=True)
    print(dict(outcomes))
