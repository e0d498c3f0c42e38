"""On disk, on Dask and through Nyström's features, a fit reaches the objective that it reaches in memory."""

import json
import os
import threading
import tracemalloc
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel

import widemargin as wm
from tests.estimators.test_kernels import rings
from tests.judges import assert_certified, assert_hulls_meet, linear_bounds, noisy_classes

X, LABELS = noisy_classes(40_000, 6)
X, LABELS = X[np.argsort(LABELS)] * [1, 10, 100, 1, 1, 0.1] + 50, np.sort(LABELS)
VALUES, WEIGHT = X[:, 0] + np.cos(np.arange(40_000)), np.arange(40_000) % 3.0
CHUNKS = ((100, 0, 15_000, 1, 24_899), 4)  # Uneven, empty and of one class.


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        yield cluster


def objective_matches(ours, expected):
    assert ours.certificate_.status == "optimal"
    assert_allclose(
        [proof.primal for proof in ours.certificates_], [proof.primal for proof in expected.certificates_], rtol=1e-6
    )


@pytest.mark.parametrize(
    "model",
    [
        wm.SVC(kernel="linear", class_weight="balanced"),
        wm.LinearSVC(),
        wm.LinearSVC(loss="hinge", fit_intercept=False),
        wm.LinearSVC(intercept_scaling=5),
        wm.LinearSVR(epsilon=0.1),
        wm.LinearSVR(loss="squared_epsilon_insensitive", reduction="mean"),
        wm.LogisticRegression(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("classes", [2, 3])
def test_any_partitioning_gives_the_objective_in_memory(model, classes):
    y = VALUES * classes if "SVR" in repr(model) else np.where(X[:, 3] > 51, classes - 1, LABELS)
    lazy = da.from_array(X, chunks=CHUNKS)
    ours, expected = clone(model).fit(lazy, da.from_array(y, chunks=7000), WEIGHT), clone(model).fit(X, y, WEIGHT)
    objective_matches(ours, expected)
    assert isinstance(ours.predict(lazy), da.Array)
    assert_allclose(ours.predict(lazy).compute(), ours.predict(X))
    if hasattr(expected, "support_"):
        assert wm.certify(ours, X, y, WEIGHT).gap <= 1e-6


def test_noise_puts_most_rows_on_the_margin_and_is_still_certified():
    y = np.random.default_rng(0).random(40_000) < 0.2
    with pytest.warns(UserWarning, match="is constant"):
        assert_certified(wm.LinearSVC(loss="hinge").fit(da.from_array(X, chunks=CHUNKS), y), X, y)


@pytest.mark.parametrize("shrinkage", [None, "auto"])
def test_lda_on_frames_of_unknown_size(shrinkage):
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(y=np.array(["no", "yes"])[LABELS])
    lazy, frame = dd.from_pandas(frame, npartitions=5).query("a > 49"), frame.query("a > 49")
    ours, expected = (
        wm.LinearDiscriminantAnalysis(shrinkage=shrinkage).fit(rows[list("abcdef")], rows["y"])
        for rows in (lazy, frame)
    )
    assert_allclose(
        ours.predict_proba(lazy[list("abcdef")]).compute(), expected.predict_proba(frame[list("abcdef")]), atol=1e-9
    )


def test_hard_margin_and_its_hull_test():
    lazy, y = da.from_array(X, chunks=CHUNKS), X[:, 0] + X[:, 3] > 100
    assert_allclose(*(wm.SVC(kernel="linear", C=np.inf).fit(rows, y).margin_ for rows in (lazy, X)), rtol=1e-7)
    y[np.argmax(X[:, 0])] = False
    with pytest.raises(wm.NotSeparableError) as caught:
        wm.SVC(kernel="linear", C=np.inf).fit(lazy, y)
    assert_hulls_meet(caught.value.hull_weights, X, y)


@pytest.mark.parametrize(
    ("model", "rows", "cause"),
    [
        (wm.LinearSVC(), da.zeros((4, 2001)), "at most 2,000 columns"),
        (wm.SVC(), da.zeros((4, 1)), "n_components"),
        (wm.LinearSVC(), da.full((4, 1), np.nan), "NaN"),
    ],
)
def test_refusals(model, rows, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(rows, [0, 0, 1, 1])


@pytest.mark.filterwarnings("ignore")
def test_a_worker_killed_during_a_fit_changes_nothing(cluster, tmp_path):
    def dying_once(block, block_id=None):
        if block_id == (2, 0):
            with (tmp_path / "reads").open("a") as log:
                log.write("x")
            if (tmp_path / "reads").stat().st_size == 3:
                os._exit(1)
        return block

    lazy, model = da.from_array(X, chunks=(CHUNKS[0], 6)), wm.LinearSVC(loss="hinge")
    with Client(cluster):
        ours = clone(model).fit(lazy.map_blocks(dying_once, meta=X[:0]), LABELS)
    assert (tmp_path / "reads").stat().st_size > 3
    assert_array_equal(ours.coef_, model.fit(lazy, LABELS).coef_)


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_a_memory_map_is_never_copied_whole(tmp_path, dtype):
    rows, y = noisy_classes(120_000, 150)
    (rows := (20 * rows).astype(dtype)).tofile(tmp_path / "rows")
    mapped, model = np.memmap(tmp_path / "rows", dtype, "r", shape=rows.shape), wm.LinearSVC(C=1e-3)
    model.fit(mapped, y)
    tracemalloc.start()
    predicted = model.fit(mapped, y).predict(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * rows.size * 0.6
    expected = clone(model).fit(rows.astype(np.float32), y)
    objective_matches(model, expected)
    assert np.mean(predicted == expected.predict(rows.astype(np.float32))) > 0.999


@pytest.mark.filterwarnings("ignore")
def test_the_command_streams_a_folder_here_or_on_a_cluster(command, cluster):
    frame = pd.DataFrame(X[::10], columns=list("abcdef")).assign(
        y=LABELS[::10], shade=np.repeat(["p", "q", "r", None], 1000)
    )
    frame.loc[::7, "a"] = np.nan
    frame.to_parquet("whole.parquet")
    Path("parts").mkdir()
    for start in range(0, 4000, 1500):
        frame[start : start + 1500].to_parquet(f"parts/{start:04}.parquet", index=False)
    sources = [["whole.parquet"], ["parts", "--scheduler", cluster.scheduler_address], ["parts"]]
    fits = [
        json.loads(command("fit", *source, "--target", "y", "-C", 1, "-o", "m.wm", "--json").out) for source in sources
    ]
    assert_allclose([fit["certificate"]["primal"] for fit in fits], fits[0]["certificate"]["primal"], rtol=1e-6)
    assert command("predict", "m.wm", "parts").out == command("predict", "m.wm", "whole.parquet").out
    assert "cross-validated" in command("fit", "parts", "--target", "y").out


@pytest.mark.parametrize("kind", [wm.SVC, wm.SVR])
def test_nystroem_is_the_linear_fit_on_its_features(kind):
    rows, labels, radius = rings(30_000)
    y = labels if kind is wm.SVC else radius
    model = kind(gamma=0.5, n_components=40).fit(rows, y)
    values, vectors = np.linalg.eigh(rbf_kernel(model.components_, gamma=0.5))
    features = rbf_kernel(rows, model.components_, gamma=0.5) @ vectors / np.sqrt(values)
    explicit = kind(kernel="linear").fit(features, y)
    objective_matches(model, explicit)
    objective_matches(clone(model).fit(da.from_array(rows, chunks=7000), y), explicit)
    assert_allclose(model.score(rows, y), explicit.score(features, y), atol=1e-3)
    assert "Nystroem" in model.certificate_.approximation
    assert explicit.certificate_.approximation is None


@pytest.mark.parametrize("kind", ["plain", "rare columns", "sorted", "regression"])
def test_a_tall_fit_takes_few_passes(kind):
    random = np.random.default_rng(0)
    rows = random.normal(size=(400_000, 12))
    if kind == "rare columns":
        rows[:, 6:] = random.random((len(rows), 6)) < np.geomspace(1e-4, 1e-2, 6)
    values = rows @ np.arange(1, 13) / 10 + random.normal(size=len(rows))
    order = np.argsort(values) if kind == "sorted" else slice(None)
    rows, y = rows[order], values[order] if kind == "regression" else values[order] > 1
    reads = []

    def counted(block):
        reads.append(len(block))
        return block

    model = wm.LinearSVR(epsilon=0.2) if kind == "regression" else wm.LinearSVC(loss="hinge")
    model.fit(da.from_array(rows, chunks=(50_000, 12)).map_blocks(counted, meta=rows[:0]), y)
    assert sum(reads) <= 10 * len(rows)
    assert wm.certify(model, rows, y).gap <= 1e-6


def test_nystroem_keeps_to_its_memory_budget():
    rows, labels, _ = rings(200_000)
    model = wm.SVC(gamma=0.5, n_components=100, cache_size=60).fit(rows[:30_000], labels[:30_000])
    tracemalloc.start()
    model.fit(rows, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.certificate_.status == "optimal"
    assert peak < 60 * 2**20  # The features would take 160 MB.


@pytest.mark.parametrize("n_rows", [2000, 40_000])
@pytest.mark.parametrize(("offset", "C"), [(1e6, 1e9), (1e9, 1e9), (1e9, np.inf)])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_certificate_is_for_the_rounded_intercept(n_rows, offset, C):
    rows, y = noisy_classes(n_rows, 3, noise=0)
    rows += offset
    model = wm.SVC(kernel="linear", C=C).fit(da.from_array(rows, chunks=(n_rows // 4, 3)), y)
    judges_rounding = C * offset * np.abs(model.coef_).sum() * float(np.finfo(np.longdouble).eps) if np.inf > C else 0
    assert_allclose(model.certificate_.primal, linear_bounds(model, rows, y)[0], rtol=1e-7, atol=judges_rounding)


def test_support_vectors_of_negligible_weight_stay_with_their_class():
    y, weight = np.where(X[:, 3] > 51, 2, LABELS), np.where(np.arange(40_000) % 50, 1, 1e-20)
    model = wm.SVC(kernel="linear").fit(da.from_array(X, chunks=CHUNKS), y, weight)
    assert_array_equal(y[model.support_], np.repeat([0, 1, 2], model.n_support_))


def test_landmarks_are_rows_and_a_callable_has_one_thread():
    callers = set()

    def kernel(left, right):
        callers.add(threading.get_ident())
        return rbf_kernel(left, right)

    rows, y, _ = rings(3000)
    model = wm.SVC(kernel=kernel, n_components=20, cache_size=1, n_jobs=2).fit(rows + 0.1, y)
    assert {*map(tuple, model.components_)} <= {*map(tuple, rows + 0.1)}
    assert len(callers) == 1


@pytest.mark.parametrize(("model", "target"), [(wm.LinearSVC(), "label"), (wm.LinearSVR(), "value")], ids=repr)
def test_score_on_frames_of_unknown_size(model, target):
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(
        label=np.array(["no", "yes"])[LABELS], value=VALUES, w=WEIGHT
    )
    frame["kept"] = (frame.index >= 8000) & (frame.a > 49)  # The first partition ends up empty.
    lazy, frame = dd.from_pandas(frame, npartitions=5).query("kept"), frame.query("kept")
    model.fit(frame[list("bcd")], frame[target])
    assert_allclose(*(model.score(rows[list("bcd")], rows[target], rows["w"]) for rows in (lazy, frame)))


def test_what_blocks_cannot_do_is_named():
    frame = dd.from_pandas(pd.DataFrame({"a": np.arange(8.0), "y": list("ppppqqqq")}), npartitions=2)
    with pytest.raises(ValueError, match="partition 1: Input y has missing values"):
        wm.LinearSVC().fit(frame[["a"]], frame.y.where(frame.a < 7))
    with pytest.raises(ValueError, match="n_components needs rows of numbers"):
        wm.SVC(kernel=np.equal.outer, n_components=2).fit(["ab", "cd"], [0, 1])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("keys", [["shade"], ["y"], ["year", "shade"]])
def test_a_partitioned_folder_gives_the_model_of_one_file(command, cluster, keys):
    frame = pd.DataFrame(X[::20], columns=list("abcdef")).assign(y=LABELS[::20], year=2020 + np.arange(2000) % 3)
    frame["shade"] = np.where(frame.a > 50, "light/grey", np.where(frame.y, "it's", "red"))
    frame.to_parquet("whole.parquet")
    frame.to_parquet("parts", partition_cols=keys, index=False)
    sources = [["whole.parquet"], ["parts"], ["parts", "--scheduler", cluster.scheduler_address]]
    fits = [json.loads(command("fit", *source, "--target", "y", "-C", 1, "--json").out) for source in sources]
    assert_allclose([fit["certificate"]["primal"] for fit in fits], fits[0]["certificate"]["primal"], rtol=1e-6)
