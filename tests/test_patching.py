"""Programs that are run without an edit. Each has a process of its own, so that no patch reaches another test."""

import subprocess
import sys

import pytest

PROGRAM = """
import pickle, sys
import joblib
from sklearn.svm import SVC
import beside

def kind():
    from sklearn.linear_model import LogisticRegression
    return LogisticRegression.__module__

if __name__ == "__main__":
    model = SVC().fit([[0], [1]], [0, 1])
    workers = joblib.Parallel(2)(joblib.delayed(kind)() for _ in "ab")
    is_theirs = b"sklearn.svm" in pickle.dumps(model)
    print(sys.argv[1:], model.certificate_.status, beside.Perceptron.__module__, workers, is_theirs)
    sys.exit(7)
"""


def run(*arguments, cwd):
    return subprocess.run(
        [sys.executable, "-m", "widemargin", "run", *arguments], capture_output=True, text=True, cwd=cwd
    )


def test_a_program_runs_with_our_estimators_and_its_own_arguments(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/main.py").write_text(PROGRAM)
    (tmp_path / "own/beside.py").write_text("from sklearn.linear_model import Perceptron")
    done = run("own/main.py", "--help", "-C", cwd=tmp_path)
    assert done.stdout == "['--help', '-C'] optimal widemargin ['widemargin', 'widemargin'] False\n", done.stderr
    assert done.returncode == 7


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["gone.py"], "Error: gone.py: No such file"), (["-m", "refused"], "ValueError: The 'early_stopping'")],
)
def test_nothing_falls_back_in_silence(tmp_path, arguments, cause):
    (tmp_path / "refused.py").write_text(
        "import sklearn.linear_model as m; m.Perceptron(early_stopping=True).fit([[0], [1]], [0, 1])"
    )
    done = run(*arguments, cwd=tmp_path)
    assert done.returncode == 1
    assert cause in done.stderr


def test_a_patch_is_undone_everywhere_and_leaves_to_sklearn_alone(python):
    python("""
import copy, pickle, joblib, widemargin as wm
from sklearn import discriminant_analysis, svm
before = svm.SVC, discriminant_analysis.LinearDiscriminantAnalysis
earlier = pickle.dumps(before[1]().fit([[0], [1], [3], [4]], [0, 0, 1, 1]))
def in_worker():
    from sklearn.svm import SVC
    return SVC.__module__
def in_workers(**options):
    return set(joblib.Parallel(2, **options)(joblib.delayed(in_worker)() for _ in "ab"))
wm.patch_sklearn(); wm.patch_sklearn()
from sklearn.ensemble import _stacking
assert (svm.SVC, _stacking.LogisticRegression) == (wm.SVC, wm.LogisticRegression)
assert in_workers() == in_workers(initializer=int) == {"widemargin"}
X, y = [[0], [1], [3], [4]], [0, 0, 1, 1]
twins = [wm.to_sklearn(kind().fit(X, y)) for kind in (wm.LinearSVC, wm.LinearDiscriminantAnalysis)]
assert all(type(each).__module__.startswith("sklearn") for each in copy.deepcopy(twins))
assert b"widemargin" not in (stored := pickle.dumps(twins))
assert [each.predict(X).tolist() for each in pickle.loads(stored)] == [y, y]
assert type(pickle.loads(earlier)) is type(pickle.loads(stored)[1]) is before[1]
wm.unpatch_sklearn(); wm.unpatch_sklearn()
assert (svm.SVC, discriminant_analysis.LinearDiscriminantAnalysis) == before
assert _stacking.LogisticRegression.__module__.startswith("sklearn")
assert in_workers() == {"sklearn.svm._classes"}
assert type(pickle.loads(stored)[1]) is before[1]
""")
