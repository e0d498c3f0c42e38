"""`widemargin fit`."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

import widemargin
from widemargin._cli.fit.doubts import doubts
from widemargin._cli.fit.effects import as_record, effects_of, keep_finite, unpenalised
from widemargin._cli.fit.procedure import fit_model
from widemargin._cli.fit.streamed import streamed_dataset
from widemargin._cli.fit.summary import column_names, summarise, summary_fields
from widemargin._cli.output import check_outputs, print_fields, print_json, printable
from widemargin._cli.reading.datasets import Dataset, read_dataset
from widemargin._cli.reading.sources import opened
from widemargin._cli.settings import Reading, Roles
from widemargin._core.errors import warn
from widemargin._core.streams import replacing
from widemargin._estimators.parameters import check_parameters
from widemargin._estimators.parts import split_model
from widemargin._files.model_file import write_model

_DEFAULT_MODELS = {"classes": "SVC", "labels": "LinearSVC", "values": "SVR"}
_OPTION_NAMES = {"C": "-C", "class_weight": "--balanced", "n_components": "--components", "n_jobs": "--jobs"}


def run_fit(
    reading: Reading,
    roles: Roles,
    kind: str | None,
    given: dict[str, Any],
    output: Path | None,
    report: Path | None,
    as_json: bool,
    scheduler: str | None = None,
    metric: str | None = None,
    infers: bool = False,
) -> None:
    """`given` are the estimator's parameters that the user has set."""
    check_outputs([output, report], [reading.path])
    if infers or given.get("penalty") == "firth":
        kind, given = "LogisticRegression", unpenalised(kind, given, "--inference" if infers else "--penalty firth")
        roles = replace(roles, scale=False, has_effects=True)  # Without a penalty, units change nothing.
    kind, given = _with_penalty(kind, given)
    if given.get("kernel") == "tanimoto" and roles.scale is None:
        roles = replace(roles, scale=False)
    task = None if kind is None else _task_of(_estimator(kind, given))
    is_streamed = reading.path.is_dir() or scheduler is not None
    if is_streamed and report:
        raise ValueError("--report needs the rows in memory, so it takes one file and no scheduler.")
    with opened(reading) as source, ExitStack() as stack:
        dataset = (
            stack.enter_context(streamed_dataset(source, roles, task, scheduler))
            if is_streamed
            else read_dataset(source, roles, task)
        )
        if kind is None and dataset.task == "values":
            dataset.notes.append(
                "the target looks like a measurement, so this is regression; --model svm would classify"
            )
        estimator = _estimator(kind or _DEFAULT_MODELS[dataset.task], given)
        if dataset.task == "labels" and not estimator._takes_labels:
            raise ValueError(f"The rows of {source.name} have lists of labels. Use --model linear-svc or logistic.")
        if infers:
            keep_finite(estimator, dataset)
        # An effect needs no estimate of predictions, and the cells of a table of counts cannot be held out.
        estimates = bool(metric or roles.time or (not infers and (report or roles.group)))
        fitted = fit_model(estimator, dataset, given, metric, estimates)
        summary = {"data": source.name, **summarise(fitted.model, fitted.search, dataset), "seconds": fitted.seconds}
        if fitted.estimate is not None:
            found = fitted.estimate.summary(is_balanced="class_weight" in given)
            if fitted.on_new_subjects and dataset.subjects:
                wider = fitted.on_new_subjects.summary(found["is_balanced"])
                figures = {key: wider[key] for key in ("error", "standard_error", "beats_constant")}
                found["new_subjects"] = {"column": dataset.subjects.name, **figures}
            summary["cross_validation"] = summary.get("cross_validation", {}) | found
        effects = effects_of(fitted.model, dataset, column_names(fitted.model, dataset)) if infers else None
        summary |= {"inference": as_record(effects)} if effects else {}
        for doubt in doubts(dataset, summary):
            warn(doubt)
        page = None
        if report is not None:
            from widemargin._cli.fit.report import report_page

            page = report_page(fitted.model, fitted.search or None, dataset, summary, fitted.estimate, effects)
    if output is not None:
        _forget_rows(fitted.model, dataset)
        write_model(fitted.model, dataset.memo, output)
    if report is not None and page is not None:
        with replacing(report) as file:
            file.write(page.encode())
    summary |= {"saved": output, "report": report}
    if as_json:
        print_json(summary)
    else:
        print_fields(summary_fields(summary, with_coefficients=not effects))
        print(printable(f"\n{effects}\n\n") * bool(effects), end="")
        print_fields([("saved", str(output or "nothing: -o FILE saves the model"))])
        print_fields([("report", str(report))] if report else [])


def _forget_rows(model: Any, dataset: Dataset) -> None:
    """A linear model predicts from its weights alone, so its file need give no training row away."""
    final = split_model(model)[1]
    if final._model.kernel is None:
        final._model = replace(final._model, support=None, multipliers=None, support_counts=None, support_vectors=None)
    if hasattr(final, "means_") and np.unique(dataset.y, return_counts=True)[1].min() == 1:  # That mean is a row.
        for name in ("priors_", "means_", "xbar_", "scalings_", "explained_variance_ratio_", "covariance_"):
            vars(final).pop(name, None)


def _with_penalty(kind: str | None, given: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """A sparse penalty picks logistic regression, or the linear form of the support vector machine."""
    given = dict(given)
    penalty = given.pop("penalty", "elasticnet" if "l1_ratio" in given else None)
    if "l1_ratio" in given and penalty != "elasticnet":
        raise ValueError(f"--l1-ratio is for --penalty elasticnet, not {penalty}.")
    if penalty is None or (penalty == "l2" and kind not in ("Perceptron", "LinearDiscriminantAnalysis")):
        return kind, given
    if given.get("kernel", "linear") != "linear":
        raise ValueError(f"--penalty {penalty} picks columns, so it needs a linear model. Leave out --kernel.")
    kind = "LinearSVC" if kind == "SVC" else kind or "LogisticRegression"
    if kind not in ("LogisticRegression", "Perceptron") and (kind, penalty) != ("LinearSVC", "l1"):
        instead = "--model logistic" + " or linear-svc" * (penalty == "l1")
        raise ValueError(f"--penalty {penalty} does not apply to {kind}. Use {instead}.")
    return kind, {"penalty": penalty} | ({"l1_ratio": 0.5} if penalty == "elasticnet" else {}) | given


def _task_of(estimator: Any) -> str:
    return "classes" if is_classifier(estimator) else "values" if is_regressor(estimator) else "novelty"


def _estimator(kind: str, given: dict[str, Any]) -> Any:
    estimator = getattr(widemargin, kind)()
    known, parameters = estimator.get_params(), dict(given)
    if "kernel" in known:
        parameters.setdefault("kernel", "rbf" if kind == "OneClassSVM" else "linear")
    elif parameters.get("kernel") == "linear":
        del parameters["kernel"]
    if hasattr(estimator, "predict_proba"):
        parameters.pop("probability", None)
    for name in parameters:
        is_for_kernels = name in ("gamma", "degree", "coef0", "n_components")
        if name not in known or (is_for_kernels and parameters.get("kernel", "linear") == "linear"):
            option = _OPTION_NAMES.get(name, "--" + name.replace("_", "-"))
            raise ValueError(f"{option} does not apply to {'a linear ' * is_for_kernels}{kind}.")
    if parameters.get("kernel") == "precomputed":
        raise ValueError("fit takes rows of features. For a precomputed kernel use svm-train -t 4.")
    check_parameters(estimator.set_params(**parameters), estimator._rules)
    return estimator
