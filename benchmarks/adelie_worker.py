"""adelie's side of the L1 suite. It needs NumPy 1, so it has an interpreter of its own, and takes orders by pipe."""

import os
import sys
from pathlib import Path

import adelie
import numpy as np
import scipy.sparse as sp

folder, (C, ratio) = sys.argv[1], map(float, sys.argv[2:])
y = np.load(f"{folder}/y.npy")
X = np.load(f"{folder}/X.npy") if Path(folder, "X.npy").exists() else sp.load_npz(f"{folder}/X.npz")
threads = os.cpu_count()
rows = (adelie.matrix.sparse if sp.issparse(X) else adelie.matrix.dense)(X, method="naive", n_threads=threads)
path = np.geomspace(30, 1, 5) / (C * len(y))
for order in sys.stdin:
    if order == "fit\n":
        settings = {"alpha": ratio, "n_threads": threads, "early_exit": False, "progress_bar": False}
        state = adelie.grpnet(rows, adelie.glm.binomial(1.0 * (y > 0)), lmda_path=path, **settings)
    else:
        np.save(f"{folder}/theta.npy", np.append(state.betas[-1].toarray(), state.intercepts[-1]))
    print("done", flush=True)
