"""Each side reads the other's files and predicts the same."""

import re
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import widemargin as wm
from tests.conftest import unavailable
from tests.estimators.test_kernels import rings

X, _BINARY, RADIUS = rings(160)
TARGETS = {
    "two": 2 * _BINARY - 1,
    "swapped": np.where(_BINARY[0] == _BINARY, 3, 8),
    "four": np.array([7, 2, 9, 4])[_BINARY + 2 * (X[:, 0] > 0)],
    "values": RADIUS,
    "bands": np.digitize(X[:, 0] + 0.5 * np.sin(np.arange(160.0) ** 2), [-0.5, 0.5]) + 1,
    "one": np.full(160, 5),
}


@pytest.fixture
def real(command):
    """Run one of the real programs, in a folder that holds the data sets."""
    for name, y in TARGETS.items():
        wm.write_libsvm(X, y, name)

    def run(program, *arguments):
        if not shutil.which(program):
            unavailable(f"needs {program}, from Debian's libsvm-tools or liblinear-tools")
        return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, check=True).stdout

    return run


def table(name):
    return np.loadtxt(name, comments="labels", ndmin=2)


@pytest.mark.parametrize(
    ("data", "flags"),
    [
        ("two", "-b 1 -w1 2"),
        ("swapped", "-t 1 -d 2 -r 1 -b 1"),
        ("four", "-b 1 -c 5"),
        ("four", "-t 0"),
        ("four", "-s 1 -n 0.3"),
        ("two", "-s 2 -n 0.9 -t 0"),
        ("values", "-s 3 -p 0.2 -b 1"),
        ("values", "-s 4 -g 0.1"),
    ],
)
def test_models_go_both_ways(real, command, data, flags):
    real("svm-train", "-e", 1e-6, *flags.split(), data, "theirs")
    command("svm-train", *flags.split(), data, "ours")
    for model in ("theirs", "ours"):
        for probability in {0, int("-b" in flags)} if "-s 2" not in flags else ():
            expected = real("svm-predict", "-b", probability, data, model, "expected")
            assert (
                command("svm-predict", "-b", probability, data, model, "found").out.splitlines()[-1]
                == expected.splitlines()[-1]
            )
            assert_allclose(table("found"), table("expected"), atol=2e-6)
    ours, theirs = (wm.import_libsvm(name) for name in ("ours", "theirs"))
    method = "predict" if data == "values" else "decision_function"
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-3)
    assert re.findall("label.*", Path("ours").read_text()) == re.findall("label.*", Path("theirs").read_text())


@pytest.mark.parametrize("data", ["two", "swapped", "four"])
def test_the_library_imports_and_exports(real, data):
    model = wm.SVC(probability=True, decision_function_shape="ovo").fit(X, TARGETS[data])
    wm.export_libsvm(model, "exported")
    assert_allclose(wm.import_libsvm("exported").predict_proba(X), model.predict_proba(X), atol=1e-12)
    real("svm-train", "-b", 1, data, "theirs")
    real("svm-predict", "-b", 1, data, "theirs", "expected")
    order = np.argsort([int(label) for label in Path("expected").read_text().split("\n")[0].split()[1:]])
    difference = wm.import_libsvm("theirs").predict_proba(X) - table("expected")[:, 1:][:, order]
    assert np.abs(difference).max() < (5e-3 if data == "four" else 2e-6)  # LIBSVM's coupling stops early.


def test_precomputed_kernel(real, command):
    wm.write_libsvm(np.c_[np.arange(1, 161), (X @ X.T + 1) ** 2], TARGETS["four"], "kernel", zero_based=True)
    command("svm-train", "-q", "-t", 4, "kernel")
    assert command("svm-predict", "kernel", "kernel.model", "found").out == real(
        "svm-predict", "kernel", "kernel.model", "expected"
    )


@pytest.mark.parametrize(
    ("data", "solver"), [("two", 0), ("swapped", 1), ("four", 0), ("four", 3), ("values", 11), ("values", 13)]
)
def test_liblinear_models_go_both_ways(real, data, solver):
    real("liblinear-train", "-s", solver, "-B", 2, data, "theirs")
    real("liblinear-predict", "-b", int(solver == 0), data, "theirs", "expected")
    model = wm.import_liblinear("theirs")
    assert_allclose(model.predict(X), table("expected")[:, 0], atol=1e-5)
    if solver == 0:
        assert_allclose(np.sort(model.predict_proba(X)), np.sort(table("expected")[:, 1:]), atol=1e-5)
    model = wm.LinearSVR().fit(X, RADIUS) if data == "values" else wm.LinearSVC().fit(X, TARGETS[data])
    wm.export_liblinear(model, "ours")
    real("liblinear-predict", data, "ours", "expected")
    assert_allclose(model.predict(X), table("expected")[:, 0], atol=1e-5)


@pytest.mark.parametrize("flags", ["", "-l 0 -u 3 -y -1 1"])
def test_scaling_is_identical(real, command, flags):
    assert command("svm-scale", *flags.split(), "-s", "ours", "values").out == real(
        "svm-scale", *flags.split(), "-s", "theirs", "values"
    )
    assert Path("ours").read_text() == Path("theirs").read_text()
    Path("other").write_text("1 2:9\n3 1:0.5 3:-1\n")
    assert command("svm-scale", "-r", "theirs", "other").out == real("svm-scale", "-r", "ours", "other")


def test_svm_grid_drives_our_trainer(real, command):
    trainer = Path(sys.executable).with_name("widemargin-svm-train")
    printed = real("svm-grid", "-log2c", "3,3,1", "-log2g", "-1,-1,1", "-gnuplot", "null", "-svmtrain", trainer, "two")
    accuracy = printed.split()[-1]
    assert float(accuracy) > 70
    assert float(command("svm-train", "-c", 8, "-g", 0.5, "-v", 5, "two").out.split()[-1][:-1]) == float(accuracy)


@pytest.mark.parametrize(
    ("name", "flags", "right"),
    [
        ("svmguide1", None, "2677"),
        ("svmguide1", "", "384[56]"),
        ("svmguide1", "-c 2 -g 2", "3875"),
        ("svmguide3", None, "1"),
        ("svmguide3", "", "5"),
        ("svmguide3", "-c 128 -g 0.125", "36"),
    ],
)
def test_practical_guide(command, data_folder, name, flags, right):
    train, test = data_folder / "libsvm" / name, data_folder / "libsvm" / f"{name}.t"
    if flags is not None:
        Path("train").write_text(command("svm-scale", "-s", "range", train).out)
        Path("test").write_text(command("svm-scale", "-r", "range", test).out)
        train, test = "train", "test"
    command("svm-train", *(flags or "").split(), train, "model")
    assert re.search(rf"\({right}/", command("svm-predict", test, "model", "out").out)


@pytest.mark.parametrize("flags", ["-c x", "-c 0", "-t 9", "-z 1", "-v 1", "-s 1 -n 2", "-w1 -1", "-w1 0 -c 0"])
def test_bad_flags_exit_with_1(command, flags):
    Path("data").write_text("1 1:1\n2 1:2\n")
    assert command("svm-train", *flags.split(), "data", code=1).err.startswith("Error")


def words_and_numbers(printed):
    """A log without what depends on the solver: its progress marks, its count of steps, and our gap."""
    text = re.sub(r"(?m)^[.*]+\n|^gap = .*\n|(?<=#iter = )\d+| See README for details\.", "", printed)
    number = r"-?(?:\d+\.?\d*|inf)"
    return re.sub(number, "#", text), [float(each) for each in re.findall(number, text)]


@pytest.mark.parametrize(
    ("data", "flags"),
    [
        ("two", ""),
        ("two", "-w1 2 -w1 1.5"),
        ("bands", "-t 0 -g -1 -d -1 -w1 1.3"),
        ("four", "-w2 2"),
        ("four", "-s 1 -n 0.3"),
        ("swapped", "-s 1"),
        ("two", "-s 2"),
        ("values", "-s 3"),
        ("values", "-s 4"),
        ("values", "-s 3 -p 100"),
        ("two", "-w1 0"),
        ("two", "-w-1 0"),
        ("four", "-w2 0"),
        ("bands", "-w2 0 -t 0 -w3 1.3"),
        ("four", "-w7 0 -w2 0 -w9 0"),
        ("two", "-s 2 -n 1"),
        ("one", ""),
    ],
)
def test_the_log_and_the_predictions_are_libsvms(real, command, data, flags):
    theirs = real("svm-train", "-e", 1e-7, "-h", 0, *flags.split(), data, "theirs").replace("nu = -nan\n", "")
    ours = command("svm-train", "-e", 1e-7, *flags.split(), data, "ours").out
    (our_words, our_numbers), (their_words, their_numbers) = map(words_and_numbers, (ours, theirs))
    assert our_words == their_words
    assert_allclose(our_numbers, their_numbers, rtol=1e-4, atol=1e-4)
    for model in ("theirs", "ours") if flags != "-s 2" else ():  # There, some rows lie on the boundary.
        expected = real("svm-predict", data, model, "expected")
        assert command("svm-predict", data, model, "found").out.split("Squared")[0] == expected.split("Squared")[0]
        assert_allclose(table("found"), table("expected"), atol=1e-6)


@pytest.mark.parametrize(("data", "flags"), [("four", "-w2 0"), ("two", "-w1 0"), ("one", "")])
def test_probabilities_of_weightless_and_lone_classes(real, command, data, flags):
    real("svm-train", "-b", 1, *flags.split(), data, "theirs")
    command("svm-train", "-b", 1, *flags.split(), data, "ours")
    for model in ("theirs", "ours"):
        for probability in (0, 1):
            expected = real("svm-predict", "-b", probability, data, model, "expected")
            assert command("svm-predict", "-b", probability, data, model, "found").out == expected
            assert_allclose(table("found"), table("expected"), atol=2e-6)


@pytest.mark.parametrize(("data", "label"), [("four", 2), ("two", 1)])
def test_an_imported_class_without_weight_is_never_predicted(real, data, label):
    real("svm-train", f"-w{label}", 0, data, "theirs")
    real("svm-predict", data, "theirs", "expected")
    model = wm.import_libsvm("theirs", n_features=X.shape[1])
    assert np.isfinite(model.decision_function(X)).all()
    assert label not in model.predict(X)
    assert np.mean(model.predict(X) == table("expected")[:, 0]) > 0.95  # Tied votes are broken differently.


def test_cross_validation_with_b_predicts_the_most_probable_class(real, command, monkeypatch):
    """The probabilities seldom contradict the vote, so they are turned round here."""
    plain = command("svm-train", "-q", "-v", 3, "two").out
    monkeypatch.setattr("widemargin._cli.libsvm.svm_predict.expit", lambda z: (z < 0) * 1.0)
    turned = command("svm-train", "-q", "-v", 3, "-b", 1, "two").out
    assert float(plain.split()[-1][:-1]) > 70 > 30 > float(turned.split()[-1][:-1])


@pytest.mark.parametrize(("data", "flags"), [("two", ""), ("two", "-w1 0"), ("values", "-s 3"), ("one", "")])
def test_cross_validation_prints_libsvms_lines(real, command, data, flags):
    ours, theirs = command("svm-train", "-v", 2, *flags.split(), data), real("svm-train", "-v", 2, *flags.split(), data)
    assert words_and_numbers(ours.out)[0] == words_and_numbers(theirs)[0]


@pytest.mark.parametrize("kernel", [0, 2])
def test_a_huge_index_takes_no_memory(command, kernel):
    def everything(index):
        Path("data").write_text(f"1 1:1 {index}:2\n2 1:-1 3:1\n3 {index}:-1\n1 1:2 3:1 {index}:1\n")
        printed = command("svm-train", "-t", kernel, "-g", 0.5, "data", "model").out
        printed += command("svm-predict", "data", "model", "out").out + Path("model").read_text()
        printed += command("svm-scale", "-s", "range", "data").out + command("svm-scale", "-r", "range", "data").out
        assert wm.import_libsvm("model").n_features_in_ == index
        return printed.replace(f" {index}:", " last:")

    expected = everything(4)
    tracemalloc.start()
    found = everything(99_999_999)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == expected
    assert peak < 2**24


def test_a_huge_index_beside_a_precomputed_kernel(command):
    Path("data").write_text("1 0:1 1:1 99999999:-1\n-1 0:99999999 1:-1 99999999:1\n")
    command("svm-train", "-t", 4, "-c", 9, "data", "model")
    assert " 0:99999999 " in Path("model").read_text()
    assert "(2/2)" in command("svm-predict", "data", "model", "out").out
