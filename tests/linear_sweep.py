"""Random linear problems for every engine and storage, on nasty data, each judged in exact arithmetic.

`python -m tests.linear_sweep FIRST COUNT` runs a long stretch of them. The tests run a short one.
"""

import sys
import warnings
from collections import Counter
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import scipy.sparse as sp

import widemargin as wm
from tests.exact_bounds import exact_bounds
from tests.solvers.engines import recorded
from widemargin._fitting import blocks, jobs

TOL = 1e-6
MODELS = [
    wm.LogisticRegression(),
    wm.LogisticRegression(l1_ratio=1),
    wm.LogisticRegression(l1_ratio=0.5),
    wm.LinearSVC(),
    wm.LinearSVC(loss="hinge"),
    wm.LinearSVC(penalty="l1"),
    wm.LinearSVC(multi_class="crammer_singer"),
    wm.LinearSVR(epsilon=0.1),
    wm.LinearSVR(loss="squared_epsilon_insensitive"),
]
# Rows, columns, the share of entries that are not zero, and the classes of a fit that has more than two.
SHAPES = {
    "short": (60, 5, 1, 4),
    "middling": (500, 12, 1, 3),
    "long": (4500, 24, 1, 3),
    "narrow": (12_000, 3, 1, 3),
    "wide": (40, 150, 1, 4),
    "text": (900, 1200, 0.025, 3),
    "classes": (700, 70, 1, 9),
}
TWISTS = ["scaled", "huge C", "duplicates", "rare columns", "offset", "float32", "weights", "huge cell", "rare class"]


class Draw(NamedTuple):
    model: Any
    X: Any
    y: Any
    weight: Any
    storage: str
    twists: list[str]

    def __str__(self):
        what = f"{self.X.shape} {self.storage}, {len(np.unique(self.y))} targets"
        return f"{' '.join(repr(self.model).split())} {what}: {', '.join(self.twists)}"


def draw(seed):
    """Any 63 seeds in a row have each model on each shape. In every fourth such run the rows are tripled."""
    random, model = np.random.default_rng(seed), MODELS[seed % len(MODELS)]
    shape, is_joint = list(SHAPES)[seed % len(SHAPES)], getattr(model, "multi_class", "") == "crammer_singer"
    (n_rows, n_columns, fill, k), twists = SHAPES[shape], random.permutation(TWISTS)[: random.integers(4)].tolist()
    n_rows *= 3 if seed // (len(MODELS) * len(SHAPES)) % 4 == 1 else 1
    k = k if is_joint or shape == "classes" or random.random() < 0.3 else 2
    storage = "sparse" if fill < 1 else random.choice(["dense", "dense", "sparse", "dense" if is_joint else "Dask"])

    X = random.normal(size=(n_rows, n_columns)) * (random.random((n_rows, n_columns)) < fill)
    X /= 1 if fill == 1 else (fill * n_columns) ** 0.5
    if "rare columns" in twists:
        X[:, 1::3] *= 30 * (random.random(X[:, 1::3].shape) < 4 / n_rows)
    scores = X @ random.normal(size=(n_columns, k))
    scores = scores / scores.std(axis=0) + random.choice([0, 0.1, 1]) * random.normal(size=scores.shape)
    scores[:, 0] -= 4 * ("rare class" in twists)
    y = scores.argmax(axis=1)
    y[scores.argmax(axis=0)[0]], y[-k + 1 :] = 0, range(1, k)
    y[0] = 0
    y = scores[:, 0] * 10 ** random.uniform(-1, 2) if isinstance(model, wm.LinearSVR) else y
    if "duplicates" in twists:
        X[:, -1], X[n_rows // 2 :: 2] = X[:, 0], X[: len(X[n_rows // 2 :: 2])]
    if "huge cell" in twists:
        X[random.integers(n_rows), 0] = 10 ** random.uniform(4, 9)
    if "offset" in twists:
        X[:, : n_columns if fill == 1 else 2] += 10 ** random.uniform(2, 4 if "float32" in twists else 7)
    if "scaled" in twists:
        X *= 10 ** random.uniform(-4, 4, n_columns)
    X = X.astype(np.float32) if "float32" in twists else X
    weight = 10 ** random.uniform(-3, 3, n_rows) if "weights" in twists else np.ones(n_rows)
    C = 10 ** (random.uniform(3, 7) if "huge C" in twists else random.uniform(-2, 1.5))
    model = type(model)(**model.get_params() | {"C": C, "fit_intercept": "offset" in twists or random.random() < 0.85})
    return Draw(model, sp.csr_matrix(X) if storage == "sparse" else X, y, weight, str(storage), twists)


def fit(problem):
    """Gives the multipliers, by the primal that they were found with.

    Blocks have room for a third of their rows, so that they are not solved in memory.
    """
    model, X, y, weight, storage, _ = problem
    solutions, solve, room = [], jobs.solve, 8 * (X.shape[1] + 20) * len(y) / 3
    if storage == "Dask":
        import dask.array as da

        X = da.from_array(X, chunks=(len(y) // 3 + 1, -1))
    with (
        patch.object(jobs, "solve", lambda *given, **more: solutions.append(solve(*given, **more)) or solutions[-1]),
        patch.object(blocks, "WORKING_BYTES", room),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("error", RuntimeWarning)
        model.fit(X, y, sample_weight=weight)
    return {each.certificate.primal: each.beta for each in solutions if isinstance(each.beta, np.ndarray)}


def outcome(problem):
    """A status; or "false" for bounds that exact arithmetic contradicts, or an "optimal" that it does not confirm."""
    found, model = fit(problem), problem.model
    multipliers = [found.get(proof.primal) for proof in model.certificates_]
    for proof, (primal, dual) in zip(model.certificates_, exact_bounds(*problem[:4], multipliers), strict=True):
        is_closed = primal - dual <= 1.01 * TOL * primal
        if proof.status == "optimal" and not (is_closed and abs(proof.primal - primal) <= TOL / 10 * primal):
            return "false"
        if proof.dual > (1 + TOL / 10) * primal:
            return "false"
    return str(model.certificate_.status)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    outcomes = Counter()
    with recorded() as engines:
        for seed in range(first, first + count):
            outcomes[found := outcome(problem := draw(seed))] += 1
            if found != "optimal":
                print(seed, found, f"{problem.model.certificate_.gap:.0e}", problem, flush=True)
    print(dict(outcomes), dict(Counter(engines)))
