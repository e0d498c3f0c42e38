"""Use each dependency once, through the library and the command. Run it in an empty folder.

Numba compiles afresh for each of its versions, so everything happens in one process and on dense float64 rows.
"""

import io
import json
import sys
from contextlib import redirect_stdout
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

import duckdb
import numpy as np

import widemargin as wm


def command(line, code=0):
    sys.argv = ["widemargin", *line.split()]
    printed, status = io.StringIO(), 0
    with redirect_stdout(printed):
        try:
            entry_points(group="console_scripts")["widemargin"].load()()
        except SystemExit as ending:
            status = ending.code or 0
    assert status == code, (line, status)
    return printed.getvalue()


X = np.random.default_rng(0).normal(size=(120, 2))
y = np.where(X[:, 0] > 0, "yes", "no")
X[:, 0] += np.sign(X[:, 0])

search = wm.PathSearchCV(wm.SVC(), {"C": [0.001, 1, 10]}, cv=3).fit(X, y)
assert search.best_estimator_.certificate_.status == "optimal"
wm.save(search, "search.wm")
assert (wm.load("search.wm").predict(X) == y).all()

# These were saved under one version of scikit-learn, and must answer the same under every other.
samples = Path(__file__).parents[1] / "tests/files/version_2/pipelines"
for name, case in json.loads((samples / "expected.json").read_text()).items():
    rows = case["rows"] if name == "text" else np.array(case["rows"], dtype=object)
    np.testing.assert_allclose(wm.load(samples / f"{name}.wm").decision_function(rows), case["scores"], atol=1e-9)

stored = json.loads((samples := samples.with_name("wrappers")).joinpath("expected.json").read_text())
for name, answers in stored["answers"].items():
    for method, expected in answers.items():
        found = getattr(wm.load(samples / f"{name}.wm"), method)(np.array(stored["rows"]))
        assert found.tolist() == expected or np.allclose(found, expected), (name, method)

if find_spec("dask"):
    import dask.array as da

    model = wm.LinearDiscriminantAnalysis().fit(da.from_array(X, chunks=(60, 2)), da.from_array(y == "yes", chunks=60))
    assert (model.predict(X) == (y == "yes")).all()

rows = [f'{a},{b},"{"red" if b > 0 else "blue, dark"}",{label}\n' for (a, b), label in zip(X, y, strict=True)]
Path("data.csv").write_text("a,b,colour,y\n" + "".join(rows))
duckdb.sql("COPY (FROM read_csv('data.csv', types = {'y': 'VARCHAR'})) TO 'data.parquet'")
Path("broken.csv").write_text("a,b,colour,y\n" + "".join(rows) + '1,2,red,"no\n1,2,red,no\n')

assert "Examples:" in command("--help")
assert "--target" in command("fit --help")
assert "(optimal)" in command("fit data.csv --target y -o model.wm --report report.html")
assert "<img" in Path("report.html").read_text(encoding="utf-8")
for name in ("data.csv", "data.parquet"):
    assert command(f"predict model.wm {name}").split() == y.tolist()
command("predict model.wm broken.csv", code=1)
command("fit data.csv --decimal x", code=2)
command("fit", code=2)
print("The smoke test passed.")
