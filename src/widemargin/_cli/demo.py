"""`widemargin demo`."""

import csv
import tempfile
from pathlib import Path

from sklearn.datasets import load_breast_cancer

from widemargin._cli.fit.command import run_fit
from widemargin._cli.predict.command import run_predict
from widemargin._cli.settings import Reading, Roles, Wanted


def run_demo() -> None:
    cancer, folder = load_breast_cancer(), Path(tempfile.mkdtemp(prefix="widemargin-demo-"))
    rows = [[*row, cancer.target_names[code]] for row, code in zip(cancer.data.tolist(), cancer.target, strict=True)]
    for name, is_held_out in (("train.csv", False), ("test.csv", True)):
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            chosen = (row for number, row in enumerate(rows) if (number % 4 == 0) == is_held_out)
            csv.writer(file).writerows([[*cancer.feature_names, "diagnosis"], *chosen])
    print(f"Breast cancer diagnoses (Wolberg, Street and Mangasarian), written to {folder}.")
    print("The first fit ever takes a few seconds to compile.\n")
    print("$ widemargin fit train.csv --target diagnosis -o cancer.wm --report report.html", flush=True)
    run_fit(
        Reading(folder / "train.csv"), Roles("diagnosis"), None, {}, folder / "cancer.wm", folder / "report.html", False
    )
    print("\n$ widemargin predict cancer.wm test.csv -o labels.csv")
    run_predict(folder / "cancer.wm", Reading(folder / "test.csv"), folder / "labels.csv", Wanted(), False)
    print(f"\nOpen the report in a browser: {(folder / 'report.html').as_uri()}")
