"""What the commands do."""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from widemargin._cli.output import complain, print_fields
from widemargin._estimators.svc import SVC
from widemargin._files.libsvm_text import read_libsvm_data
from widemargin._files.model_file import read_model, write_model
from widemargin._files.streams import replacing


def _read_csv(path: Path, names: list[str] | None, target: str) -> tuple[Any, Any, list[str]]:
    try:
        table = duckdb.read_csv(str(path), header=True).fetchnumpy()
    except duckdb.Error as error:
        raise ValueError(f"{path} cannot be read as CSV: {error}") from None
    if missing := [name for name in names or [target] if name not in table]:
        raise ValueError(f"{path} has no column {missing[0]!r}.")
    names = names or [name for name in table if name != target]
    X = np.column_stack([np.ma.filled(table[name].astype(float), np.nan) for name in names])
    return X, table.get(target), names


def fit(data: Path, target: str | None, C: float, output: Path) -> None:
    notes: dict[str, Any]
    if target is None:
        text = read_libsvm_data(data)
        X, y, notes = text.matrix(text.first_index), text.y, {"first_index": text.first_index}
    else:
        X, y, names = _read_csv(data, None, target)
        notes = {"columns": names, "target": target}
    began = time.perf_counter()
    model = SVC(kernel="linear", C=C, verbose=sys.stderr.isatty()).fit(X, y)
    seconds = time.perf_counter() - began
    write_model(model, notes, output)
    error, proof = f"{1 - model.score(X, y):.2%}", model.certificate_
    fields = [("support vectors", f"{len(model.support_):,} of {len(y):,} rows")]
    if hasattr(model, "hyperplane_"):
        fields.append(("margin", f"{model.margin_:.6g}"))
        error += f" (slack bound {model.hyperplane_.slack(X, y).mean():.2%})"
    fields += [("training error", error), ("objective", f"{proof.primal:.7g}")]
    print_fields([*fields, ("gap", f"{proof.gap:.1e} ({proof.status})"), ("time", f"{seconds:.3f} s")])


def predict(model_path: Path, data: Path, output: Path | None) -> None:
    model, notes = read_model(model_path)
    if "columns" in notes:
        X, y, _ = _read_csv(data, notes["columns"], notes["target"])
    else:
        text = read_libsvm_data(data)
        X, y = text.matrix(notes.get("first_index", 1), model.n_features_in_), text.y
    labels = model.predict(X)
    lines = "".join(f"{label}\n" for label in labels)
    if output is None:
        print(lines, end="")
    else:
        with replacing(output) as file:
            file.write(lines.encode())
    if y is not None:
        complain(f"accuracy {np.mean(labels == y):.1%}")


def demo() -> None:
    from sklearn.datasets import load_breast_cancer

    cancer = load_breast_cancer()
    with tempfile.TemporaryDirectory() as name:
        table, model = Path(name, "cancer.csv"), Path(name, "cancer.wm")
        header = ",".join([*cancer.feature_names, "benign"])
        np.savetxt(table, np.c_[cancer.data, cancer.target], "%g", ",", header=header, comments="")
        fit(table, "benign", 1.0, model)
        predict(model, table, Path(name, "labels.csv"))
