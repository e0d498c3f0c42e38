"""Exported queries, run in SQLite and DuckDB on typed columns and on text, and compared with `predict` on every row."""

import io
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm

RANDOM, ROWS = np.random.default_rng(0), np.arange(300)
X, Z = RANDOM.normal(size=(2, 300))
TOWNS = ["O'Hare", 'The "Mill"', "x'); DROP TABLE data; --", "Łódź", "ŁÓDŹ", "łódź ", "İzmir", "Paris\t", None]
TABLE = pd.DataFrame(
    {
        'dose "mg"; --': np.where(ROWS % 13, (1e4 + 300 * X).round(1), np.nan),
        "it's": np.where(ROWS % 17, (20 + Z).round(2), -999),
        "told": np.where(X + Z > 1, np.nan, Z[::-1].round(2)),
        "town": RANDOM.choice(np.array(TOWNS, object), 300),
        "smoker": Z > 0,
        "zip": RANDOM.choice([1234, 5678], 300),
    }
)
SIGNAL = X + Z / 2 + (TABLE.town == "O'Hare") + RANDOM.normal(size=300) / 2
TARGETS = {
    "two": np.where(SIGNAL > 0, "it's so", "no"),
    "rare": 1 * (SIGNAL > 2),
    "three": np.array(["a", "b", "c"])[np.digitize(SIGNAL, [0, 2.3])],
    "values": SIGNAL.round(3),
}


def scored(engine, table, name="data"):
    query = Path("m.sql").read_text("utf-8")
    if engine == "duckdb":
        with duckdb.connect() as connection:
            return connection.register(name, table).sql(query).df()
    with closing(sqlite3.connect(":memory:")) as connection:
        table.to_sql(name, connection, index=False)
        return pd.read_sql(query, connection)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("two", "-C 1"),
        ("two", "-C 1 --probability"),
        ("two", "--inference"),
        ("two", "--model one-class --kernel linear"),
        ("rare", "--model logistic"),
        ("three", "-C 1"),
        ("three", "--model lda"),
        ("values", "-C 1"),
    ],
)
def test_the_query_scores_as_predict_does(command, target, options):
    TABLE.assign(y=TARGETS[target]).to_csv("a.csv", index=False)
    command("fit", "a.csv", "--target", "y", "-o", "m.wm", *options.split())
    command("export", "m.wm", "-o", "m.sql")
    new = TABLE.assign(town=TABLE.town.where(ROWS % 11 > 0, "Elsewhere"))
    new.to_csv("new.csv", index=False)
    extras = ["--scores"] * (target != "values") + ["--probabilities"] * (
        target == "rare" or options[-3:] in ("ity", "nce")
    )
    printed = command("predict", "m.wm", "new.csv", "--id", "zip", *extras).out
    expected = pd.read_csv(io.StringIO(printed))
    for engine in ("sqlite", "duckdb"):
        for table in (new, pd.read_csv("new.csv", dtype=object, keep_default_na=False)):
            found = scored(engine, table)
            is_clear = (found.score.abs() > 1e-9).to_numpy()  # A row on a one-class boundary may go either way.
            assert found.prediction[is_clear].tolist() == pytest.approx(expected.prediction[is_clear].tolist())
            if target != "values":
                scores = expected.filter(like="score")
                own = scores.to_numpy()[ROWS, found.prediction.map("abc".index) if target == "three" else 0]
                assert_allclose(found.score, own, atol=1e-8)
            assert ("probability" in found) == ("--probabilities" in extras)
            if "probability" in found:
                assert_allclose(found.probability, expected.iloc[:, -1], atol=1e-8)


@pytest.mark.parametrize("engine", ["sqlite", "duckdb"])
def test_a_wide_pipeline_its_table_its_keys_and_a_cell_that_is_no_number(command, engine):
    frame = pd.DataFrame(RANDOM.normal(size=(20, 1100))).add_prefix("g").where(RANDOM.random((20, 1100)) > 0.05)
    wm.save(model := make_pipeline(StandardScaler(), SimpleImputer(), wm.LinearSVR()).fit(frame, X[:20]), "m.wm")
    command("export", "m.wm", "-o", "m.sql", "--table", "new rows", "--id", 'the "key"')
    slips = ["oops", "1-2", "1.2.3", "2020-01-05", "1e", "1e999"]
    table = frame.assign(**{'the "key"': ROWS[:20], "g0": [*slips, *map(repr, frame.g0[6:].tolist())]})
    found = scored(engine, table, "new rows")
    assert list(found) == ['the "key"', "prediction", "score"]
    assert_allclose(found.prediction, [*[np.nan] * 6, *model.predict(frame)[6:]], atol=1e-9)


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({"price": [f"${each}" for each in ROWS]}, [], "column 'price', whose cells have a unit"),
        ({"note": TARGETS["two"]}, ["--words", "note"], "'note' is free text"),
        ({"t": X, "T": Z}, [], "column 't' from one that differs"),
        ({"day": np.resize(["01/13/2020", "02/14/2020"], 300)}, ["--text", "day"], "dates in column 'day'"),
        ({}, ["--kernel", "rbf"], "needs a linear model"),
    ],
)
def test_what_sql_cannot_prepare_is_refused_by_name(command, columns, options, cause):
    pd.DataFrame({"x": X, "y": TARGETS["two"]} | columns).to_csv("a.csv", index=False)
    command("fit", "a.csv", "--target", "y", "-C", 1, "-o", "m.wm", *options)
    Path("m.sql").write_text("earlier")
    assert cause in command("export", "m.wm", "-o", "m.sql", code=1).err
    assert Path("m.sql").read_text() == "earlier"
