"""Tables as people really keep them, under every estimator and penalty, each judged in exact arithmetic.

`python -m tests.messy_sweep FIRST COUNT` runs a long stretch of them. The tests run a short one.
"""

import sys
import warnings
from collections import Counter

import numpy as np
from sklearn.base import clone, is_regressor

import widemargin as wm
from tests import linear_sweep, sweep
from tests.linear_sweep import Draw

KERNEL_MODELS = [
    wm.SVC(),
    wm.SVC(kernel="poly"),
    wm.SVC(kernel="linear"),
    wm.NuSVC(),
    wm.SVR(),
    wm.NuSVR(),
    wm.OneClassSVM(),
    wm.OneClassSVM(kernel="poly"),
]
MODELS = linear_sweep.MODELS + KERNEL_MODELS
COLUMNS = {
    "units": lambda z, random: z * 10 ** random.uniform(-3, 4),
    "heavy tails": lambda z, random: z / np.sqrt(random.chisquare(1.5, len(z)) / 1.5),
    "money": lambda z, random: np.exp(random.uniform(4, 10) + 1.5 * z).round(2),
    "Unix times": lambda z, random: (1.7e9 + z * 10 ** random.uniform(4, 7.5)).round(),
    "codes": lambda z, random: np.where(random.random(len(z)) < 0.03, random.choice([-999, 9999, 999999]), z),
    "counts": lambda z, random: 1.0 * random.poisson(np.exp(1 + z)),
    "flags": lambda z, random: 1.0 * (z > random.uniform(0, 2)),
}


def draw(seed):
    random, model = np.random.default_rng(seed), clone(MODELS[seed % len(MODELS)])
    has_kernel = hasattr(model, "kernel")
    n_rows = int(np.exp(random.uniform(np.log(50), np.log(1500 if has_kernel else 5000))))
    Z = random.normal(size=(n_rows, int(np.exp(random.uniform(np.log(2), np.log(40))))))
    k = 3 + random.integers(3) if getattr(model, "multi_class", "") == "crammer_singer" else random.choice([2, 2, 3, 5])
    scores = Z @ random.normal(size=(Z.shape[1], 2 if has_kernel else k))
    scores = 2 * scores / scores.std(axis=0) + random.choice([0.01, 1, 3]) * random.gumbel(size=scores.shape)
    y = scores[:, 0] * 10 ** random.uniform(0, 3) if is_regressor(model) else scores.argmax(axis=1)

    twists = random.permutation([*COLUMNS, "duplicates", "wrong labels"])[: random.integers(1, 5)].tolist()
    kinds = [COLUMNS[name] for name in twists if name in COLUMNS] + [lambda z, _: z]
    X = np.column_stack([kinds[random.integers(len(kinds))](z, random) for z in Z.T])
    if "duplicates" in twists:
        X[:, -1], X[-n_rows // 4 :], y[-n_rows // 4 :] = X[:, 0], X[: -(-n_rows // 4)], y[: -(-n_rows // 4)]
    if "wrong labels" in twists:
        y = np.where(random.random(n_rows) < 0.15, random.permutation(y), y)
    if "C" in model.get_params():
        model.set_params(C=10 ** random.uniform(-2, 2))
    return Draw(model, X, y, np.ones(n_rows), "dense", twists)


def outcome(problem):
    """A status, or "false". A nu machine's proof that w = 0 is "no direction", and an impossible nu is "refused"."""
    model, X, y, weight, *_ = problem
    if not hasattr(model, "kernel"):
        return linear_sweep.outcome(problem)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model.fit(X, y)
        except ValueError as error:
            if isinstance(model, wm.NuSVC) and ("infeasible" in str(error) or "w = 0" in str(error)):
                return "refused" if "infeasible" in str(error) else "no direction"
            raise
    if (status := str(model.certificate_.status)) != "optimal":
        return "no direction" if any("w = 0" in str(each.message) for each in caught) else status
    return "false" if sweep.is_false_claim(model, X, y, weight) else status


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    outcomes = Counter()
    for seed in range(first, first + count):
        outcomes[found := outcome(problem := draw(seed))] += 1
        if found not in ("optimal", "refused", "no direction"):
            print(seed, found, f"{problem.model.certificate_.gap:.0e}", problem, flush=True)
    print(dict(outcomes))
