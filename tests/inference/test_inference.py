"""Errors and intervals, judged by statsmodels, by SciPy, by published figures and by simulation."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin._problems import information

sm = pytest.importorskip("statsmodels.api")

RANDOM = np.random.default_rng(0)
Z = RANDOM.normal(size=(400, 3))
X = Z * [1, 1000, 0.01] + [0, 5e4, 0.1]
Y = 1 * (RANDOM.random(400) < expit(Z @ [1, -0.5, 0] - 0.4))
CLASSES = (softmax(Z @ RANDOM.normal(size=(3, 3)), axis=1).cumsum(axis=1) < RANDOM.random((400, 1))).sum(axis=1)
COUNTS, GROUPS = RANDOM.integers(4, size=400), RANDOM.integers(50, size=400)
FIGURES = "estimates", "standard_errors", "p_values", "lower", "upper"


def fitted(X, y, weight=None, **options):
    with warnings.catch_warnings(action="ignore"):
        return wm.LogisticRegression(C=np.inf, **options).fit(X, y, weight)


def inferred(X, y, weight=None, penalty=None, **options):
    return wm.inference(fitted(X, y, weight, penalty=penalty), X, y, sample_weight=weight, **options)


def assert_same(found, expected, rtol=1e-5):
    for name in FIGURES:
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=100 * rtol if name == "p_values" else rtol)


@pytest.mark.parametrize("storage", [np.array, sp.csr_matrix, pd.DataFrame])
@pytest.mark.parametrize("y", [Y, CLASSES], ids=["two", "three"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"robust": True}, {"cov_type": "HC0"}),
        ({"groups": GROUPS}, {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS}}),
    ],
    ids=["plain", "robust", "clustered"],
)
def test_figures_are_those_of_statsmodels(storage, y, ours, theirs):
    model = (sm.Logit if y is Y else sm.MNLogit)(y, sm.add_constant(X))
    found, expected = inferred(storage(X), y, level=0.9, **ours), model.fit(disp=0, **theirs)
    errors = expected.bse.T
    if "groups" in ours and y is CLASSES:  # It counts one hyperplane's parameters, or all, by its version.
        assert_allclose(found.standard_errors, errors, rtol=0.01)
        return
    assert_allclose(found.estimates, expected.params.T, rtol=1e-5)
    assert_allclose(found.standard_errors, errors, rtol=1e-5)
    assert_allclose(found.p_values, expected.pvalues.T, rtol=1e-3)
    assert_allclose(found.upper, expected.params.T + 1.6448536 * errors, rtol=1e-4)
    assert_allclose(np.sqrt(found.covariance.diagonal()), errors.ravel(), rtol=1e-5)
    assert found.names == ["intercept", "x0", "x1", "x2"]


def test_no_intercept_and_a_pipeline():
    found = wm.inference(fitted(Z, Y, fit_intercept=False), Z, Y)
    assert_allclose(found.standard_errors, sm.Logit(Y, Z).fit(disp=0).bse, rtol=1e-6)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    scaled = wm.inference(make_pipeline(StandardScaler(), wm.LogisticRegression(C=np.inf)).fit(frame, Y), frame, Y)
    assert scaled.to_frame().index.tolist() == ["intercept", "a", "b", "c"]
    assert_allclose(scaled.p_values[1:], inferred(X, Y).p_values[1:], rtol=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"robust": True}, {"intervals": "profile"}, {"penalty": "firth"}, {"groups": GROUPS}]
)
def test_weights_are_counts(options):
    copies = np.arange(400).repeat(COUNTS)
    repeated = {name: value[copies] if name == "groups" else value for name, value in options.items()}
    assert_same(inferred(X, Y, COUNTS, **options), inferred(X[copies], Y[copies], **repeated), 1e-4)


def test_groups_that_span_tiles(monkeypatch):
    expected = inferred(X, CLASSES, groups=GROUPS)
    monkeypatch.setattr("widemargin._inference.sums._ENTRIES_AT_ONCE", 50)
    assert_same(inferred(X, CLASSES, groups=[f"g{each}" for each in GROUPS]), expected)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("y", [Y, CLASSES], ids=["two", "three"])
def test_dask_takes_one_more_pass(y, robust):
    da, reads = pytest.importorskip("dask.array"), []
    rows = da.from_array(X, (130, 3)).map_blocks(lambda block: (reads.append(1), block)[1], meta=X[:0])
    model = wm.LogisticRegression(C=np.inf).fit(rows, y, COUNTS)
    reads.clear()
    assert_same(
        wm.inference(model, rows, y, sample_weight=COUNTS, robust=robust), inferred(X, y, COUNTS, robust=robust), 1e-4
    )
    assert len(reads) == 4


def loss(theta, design, y, is_firth):
    scores = design @ theta
    gram = design.T * (expit(scores) * expit(-scores)) @ design
    return np.logaddexp(0, np.where(y, -scores, scores)).sum() - is_firth * np.linalg.slogdet(gram)[1] / 2


@pytest.mark.parametrize("penalty", [None, "firth"])
def test_profile_ends_are_where_the_likelihood_has_fallen_enough(penalty):
    rows, y = Z[:40] + 1, Y[:40]
    found, given = inferred(rows, y, penalty=penalty, intervals="profile"), (sm.add_constant(rows), y, bool(penalty))
    least = minimize(loss, np.zeros(4), given)
    assert_allclose(found.estimates, least.x, atol=1e-4)
    for place in range(4):
        for end in (found.lower[place], found.upper[place]):
            held = minimize(lambda rest, k=place, at=end: loss(np.insert(rest, k, at), *given), np.zeros(3))
            assert 2 * (held.fun - least.fun) == pytest.approx(3.841459, abs=1e-4)


def test_profiles_of_many_classes_approach_walds():
    found, wald = inferred(Z, CLASSES, 100 + 0 * Y, intervals="profile"), inferred(Z, CLASSES, 100 + 0 * Y)
    assert_allclose((found.lower - wald.lower) / wald.standard_errors, 0, atol=0.02)


def test_the_endometrial_data(data_folder):
    X, y = (np.load(data_folder / "npz/endometrial.npz")[key] for key in "Xy")
    with pytest.warns(wm.SeparationWarning, match="penalty='firth'"):
        plain = wm.inference(wm.LogisticRegression(C=np.inf).fit(X, y), X, y)
    assert_allclose(plain.estimates, [4.3045178, np.inf, -0.0421834, -2.9026056], rtol=1e-5)
    assert_array_equal(np.isnan(plain.standard_errors), [0, 1, 0, 0])
    found = inferred(X, y, penalty="firth")  # Heinze and Schemper (2002).
    assert_allclose(found.estimates[1:], [2.93, -0.035, -2.60], atol=5e-3)
    assert_allclose([found.lower[1:], found.upper[1:]], [[0.61, -0.124, -4.37], [7.85, 0.040, -1.23]], atol=5e-3)


def test_firths_fit_of_a_table_adds_a_half_to_each_cell():
    model = wm.LogisticRegression(penalty="firth", C=7).fit([[0], [0], [1]], [0, 1, 1], [12, 3, 9])
    assert_allclose([model.intercept_[0], model.coef_[0, 0]], np.log([3.5 / 12.5, 9.5 / 0.5 * 12.5 / 3.5]), rtol=1e-6)
    assert (model.certificate_.status, model.certificate_.gap) == ("stationary", 1)


def test_firths_fit_is_saved_and_refuses_what_it_cannot_do(tmp_path):
    wm.save(model := fitted(X, Y, penalty="firth"), tmp_path / "m.wm")
    assert_same(wm.inference(wm.load(tmp_path / "m.wm"), X, Y), wm.inference(model, X, Y))
    with pytest.raises(ValueError, match="not convex"):
        wm.certify(model, X, Y)
    with pytest.raises(ValueError, match="two classes"):
        fitted(X, CLASSES, penalty="firth")
    with pytest.raises(ValueError, match="neither penalty_factor nor bounds"):
        fitted(X, Y, penalty="firth", bounds=(0, 1))


@pytest.mark.parametrize("penalty", [None, "firth"])
@pytest.mark.parametrize("extra", [X[:, 0] + X[:, 1], 0 * Y, 5 + 0 * Y], ids=["sum", "zero", "constant"])
def test_what_collinearity_leaves_open_is_marked(penalty, extra):
    found, clean = inferred(np.c_[X, extra], Y, penalty=penalty), inferred(X, Y, penalty=penalty)
    is_open = np.array([extra[0] == 5, np.ptp(extra) > 0, np.ptp(extra) > 0, False, True])
    for name in FIGURES:
        assert_array_equal(np.isnan(getattr(found, name)), is_open)
        assert_allclose(getattr(found, name)[~is_open], getattr(clean, name)[~is_open[:4]], rtol=1e-3, atol=1e-9)
    assert "undetermined" in str(found)


@pytest.mark.parametrize("penalty", [None, "firth"])
def test_powers_of_a_year_are_refused_until_they_are_centred(penalty):
    year = 1990.0 + GROUPS % 30
    assert np.isfinite(inferred(np.c_[X, (year[:, None] - 2005) ** [1, 2, 3]], Y, penalty=penalty).p_values).all()
    with pytest.raises(ValueError, match="Centre a column"):
        inferred(np.c_[X, year[:, None] ** [1, 2, 3]], Y, penalty=penalty)


@pytest.mark.parametrize("seed", [10, 13, 25, 26])
def test_firths_fit_of_few_rows_finds_the_lower_minimum(seed):
    random = np.random.default_rng(seed)
    rows = random.standard_t(2, size=(15, 3))
    y = rows[:, 0] + 0.3 * random.normal(size=15) > 0
    others = [minimize(loss, [0, start, 0, 0], (sm.add_constant(rows), y, True)).fun for start in (0, 1, 3)]
    assert fitted(rows, y, penalty="firth").certificate_.primal <= min(others) + 1e-6


def test_a_column_within_one_group_has_no_clustered_error():
    found = inferred(np.c_[Z, GROUPS == 7, GROUPS % 5 == 3], Y, groups=GROUPS)
    assert_array_equal(np.isnan(found.p_values), [0, 0, 0, 0, 1, 0])
    assert "rests on one group" in str(found)
    with pytest.raises(ValueError, match="counts"):
        inferred(Z, Y, np.full(400, 1 / 400), groups=GROUPS)


def test_separation_on_dask_is_warned_of():
    rows = pytest.importorskip("dask.array").from_array(np.c_[Z, Y * (GROUPS < 5)], (130, 4))
    with warnings.catch_warnings(record=True, action="always") as caught:
        wm.LogisticRegression(C=np.inf).fit(rows, Y)
    assert "separate some rows" in " ".join(str(each.message) for each in caught)


def test_complete_separation_leaves_no_number():
    found = inferred(Z, Z[:, 0] > 0)
    assert_array_equal(found.estimates, [np.nan, np.inf, np.nan, np.nan])
    assert not np.isfinite([getattr(found, name) for name in FIGURES]).any()
    assert np.isfinite(inferred(Z, Z[:, 0] > 0, penalty="firth").upper).all()


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        (lambda: wm.LogisticRegression().fit(X, Y), {}, "penalised.*C=np.inf"),
        (lambda: wm.LinearSVC().fit(Z, Y), {}, "needs widemargin's LogisticRegression"),
        (lambda: fitted(X, Y, bounds=(0, 9)), {}, "under bounds"),
        (lambda: fitted(X, Y, class_weight="balanced"), {}, "class_weight"),
        (lambda: fitted(X, np.c_[Y, 1 - Y]), {}, "many labels"),
        (lambda: fitted(X, Y, max_iter=1), {}, "max_iter"),
        (lambda: fitted(X[1:], Y[1:]), {}, "not the rows"),
        (lambda: fitted(X, Y, COUNTS), {}, "not the rows"),
        (lambda: fitted(X, Y[::-1], penalty="firth"), {}, "not the rows"),
        (lambda: fitted(X[:, :2], Y), {}, "3 columns"),
        (lambda: fitted(X, Y), {"level": 95}, "level"),
        (lambda: fitted(X, Y), {"groups": GROUPS[1:]}, "one label for each"),
        (lambda: fitted(X, Y), {"groups": 0 * GROUPS}, "two different"),
        (lambda: fitted(X, Y), {"groups": [None, *GROUPS[1:]]}, "no label for row 0"),
        (lambda: fitted(X, Y), {"robust": True, "intervals": "profile"}, "wald"),
    ],
)
def test_what_would_mean_nothing_is_refused(model, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        wm.inference(model(), X, Y, **arguments)


def test_the_limit_on_coefficients(monkeypatch):
    monkeypatch.setattr(information, "MAX_ORDER", 4)
    inferred(X, Y, penalty="firth")
    with pytest.raises(ValueError, match="at most 4 coefficients"):
        inferred(X, CLASSES)


@pytest.mark.parametrize(
    ("n_rows", "n_draws", "options"),
    [(300, 400, {}), (60, 200, {"penalty": "firth"}), (480, 400, {"groups": np.arange(480) // 4})],
)
def test_intervals_cover_as_often_as_they_say(n_rows, n_draws, options):
    random, truth, covered = np.random.default_rng(1), np.array([-0.5, 1, 0, -0.7]), []
    for _ in range(n_draws):
        rows = random.normal(size=(n_rows, 3))
        y, same = random.random(n_rows) < expit(truth[0] + rows @ truth[1:]), options.get("groups", slice(None))
        found = inferred(rows[same], y[same], **options)
        covered.append((found.lower < truth) & (truth < found.upper))
    assert 0.93 < np.mean(covered) < 0.97


def test_the_table_and_the_plot_keep_names_as_text():
    found = inferred(pd.DataFrame(X, columns=["<b>", "$a_{$", "c"]), Y)
    assert f"{np.exp(found.estimates[1]):.4g}" in str(found).splitlines()[3]
    assert "<td>&lt;b&gt;</td>" in found._repr_html_()
    ax = found.plot(ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert_allclose(ax.lines[0].get_xdata(), np.exp([found.lower[1], found.estimates[1], found.upper[1]]))


@pytest.fixture
def fit(command):
    def run(*options, code=0, **columns):
        pd.DataFrame({"dose": X[:, 1], "y": Y} | columns).to_csv("a.csv", index=False)
        printed = command("fit", "a.csv", "--target", "y", "-o", "m.wm", "--json", *options, code=code)
        return printed.err if code else json.loads(printed.out)

    return run


def test_the_command_gives_odds_ratios_in_own_units_against_a_reference(fit, command):
    arm = np.array(["active", "control", "sham"])[CLASSES]
    found = fit("--inference", "--group", "site", "--report", "r.html", arm=arm, site=GROUPS)["inference"]
    design = sm.add_constant(np.c_[X[:, 1], CLASSES == 1, CLASSES == 2])
    expected = sm.Logit(Y, design).fit(disp=0, cov_type="cluster", cov_kwds={"groups": GROUPS})
    table = pd.DataFrame(found["coefficients"])
    assert table.name.tolist() == ["intercept", "dose", "arm=control", "arm=sham"]
    assert_allclose(table[["odds_ratio_lower", "odds_ratio_upper"]], np.exp(expected.conf_int()), rtol=1e-4)
    assert "Reference levels: arm=active" in Path("r.html").read_text("utf-8")
    printed = command("predict", "m.wm", "a.csv", "--scores")
    assert_allclose([float(line.split(",")[1]) for line in printed.out.split()[1:]], expected.fittedvalues, atol=1e-5)
    assert "not seen" not in printed.err


def test_the_command_turns_to_firths_fit_under_separation(fit):
    found = fit("--inference", rare=Y * (GROUPS < 5))
    assert (found["inference"]["method"], found["inference"]["intervals"]) == ("Firth's fit", "profile")
    assert "used Firth's fit" in " ".join(found["notes"])
    assert fit("--inference")["inference"]["method"] == "maximum likelihood"
    assert fit("--penalty", "firth")["certificate"]["status"] == "stationary"
    assert "Leave out -C" in fit("--inference", "-C", 1, code=1)


def test_a_huge_cell_that_is_fitted_with_certainty_is_as_good_as_left_out():
    rows = Z.copy()
    rows[0, 0] = 1e7 * (2 * Y[0] - 1)
    found = wm.inference(wm.LogisticRegression(C=np.inf).fit(rows, Y), rows, Y)
    assert_allclose(found.standard_errors, sm.Logit(Y[1:], sm.add_constant(Z[1:])).fit(disp=0).bse, rtol=1e-4)
