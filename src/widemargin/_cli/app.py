"""The commands and their options."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option, Typer

from widemargin import __version__
from widemargin._cli.settings import CLASS_METRICS, LIBSVM_TOOLS, MODELS, VALUE_METRICS, Reading, Roles, Wanted

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _delimiter(value: str | None) -> str | None:
    value = "\t" if value in ("tab", "\\t") else value
    if value is not None and (len(value) != 1 or value in '"\r\n'):
        raise BadParameter("give one character, or 'tab'.")
    return value


def _decimal(value: str | None) -> str | None:
    if value not in (None, ".", ","):
        raise BadParameter("give . or ,")
    return value


def _model(value: str | None) -> str | None:
    """A short name, or the class's own."""
    names = {name.lower().replace("-", ""): kind for short, kind in MODELS.items() for name in (short, kind)}
    if value is not None and value.lower().replace("-", "").replace("_", "") not in names:
        raise BadParameter(f"choose one of {', '.join(MODELS)}.")
    return value and names[value.lower().replace("-", "").replace("_", "")]


def _penalty(value: str | None) -> str | None:
    value = value and value.lower().replace("-", "").replace("_", "")
    if value not in (None, "l1", "l2", "elasticnet", "firth"):
        raise BadParameter("choose one of l1, l2, elasticnet, firth.")
    return value


def _one_of(*choices: str) -> Callable[[str | None], str | None]:
    def chosen(value: str | None) -> str | None:
        if value is not None and value.lower() not in choices:
            raise BadParameter(f"choose one of {', '.join(choices)}.")
        return value and value.lower()

    return chosen


def _metric(value: str | None) -> str | None:
    names = {name.replace("-", ""): name for name in CLASS_METRICS | VALUE_METRICS} | {"rocauc": "auc"}
    if value is not None and (value := names.get("".join(filter(str.isalnum, value.lower())))) is None:
        raise BadParameter(f"choose one of {', '.join(CLASS_METRICS | VALUE_METRICS)}.")
    return value


def _version(is_asked: bool) -> None:
    if is_asked:
        print(f"widemargin {__version__}")
        raise Exit


Data = Annotated[
    Path, Argument(help="CSV, TSV, xlsx, Parquet or LIBSVM text; - for standard input.", show_default=False)
]
Target = Annotated[str | None, Option(metavar="COLUMN", help="The column to predict: a name, or a position from 1.")]
Weight = Annotated[str | None, Option(metavar="COLUMN", help="A column of row weights.")]
Drop = Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave a column out. Repeatable.")]
Keep = Annotated[list[str] | None, Option(metavar="COLUMN", help="Use a column that would be left out. Repeatable.")]
Text = Annotated[list[str] | None, Option(metavar="COLUMN", help="Read a column as categories. Repeatable.")]
Words = Annotated[list[str] | None, Option(metavar="COLUMN", help="Learn from the words of free text. Repeatable.")]
Missing = Annotated[list[str] | None, Option(metavar="CELL", help="A word or number for no value. Repeatable.")]
Encode = Annotated[bool, Option(help="One-hot encode text columns, or leave them out.")]
Impute = Annotated[bool, Option(help="Fill missing numbers with the mean, or refuse them.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The text's encoding. Default: found from the content.")]
Delimiter = Annotated[str | None, Option(metavar="CHAR", callback=_delimiter, help="The separator of cells.")]
Decimal = Annotated[str | None, Option(metavar="CHAR", callback=_decimal, help="The decimal mark, . or ,")]
Skip = Annotated[int, Option(metavar="N", min=0, max=10**9, help="Lines to skip at the top.", show_default=False)]
Header = Annotated[bool | None, Option(help="Whether the first row holds names.", show_default=False)]
Sheet = Annotated[str | None, Option(metavar="NAME", help="A workbook's sheet: a name, or a position from 1.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document instead of the summary.")]
Seconds = Annotated[float | None, Option(metavar="SECONDS", help="Stop after this long.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler. DATA must be Parquet.")]


@app.callback()
def overview(_: Annotated[bool, Option("--version", callback=_version, help="Show the version.")] = False) -> None:
    """Support vector machines and other separating hyperplanes: fast, and certified optimal.

    \b
    Examples:
      widemargin demo
      widemargin fit penguins.csv --target species -o penguins.wm
      widemargin predict penguins.wm new.csv -o labels.csv

    Exit codes: 0 done, 1 bad input, 2 bad usage, 3 no hard margin exists, 130 interrupted.
    """


@app.command()
def fit(
    data: Data,
    target: Target = None,
    output: Annotated[Path | None, Option("-o", "--output", help="Where to save the model.")] = None,
    model: Annotated[str | None, Option(metavar="NAME", callback=_model, help=f"{', '.join(MODELS)}.")] = None,
    kernel: Annotated[
        str | None, Option(metavar="NAME", help="linear (default), rbf, poly, sigmoid, laplacian, tanimoto.")
    ] = None,
    C: Annotated[
        float | None, Option("-C", help="The price of slack; inf for the hard margin. Default: cross-validated.")
    ] = None,
    penalty: Annotated[
        str | None,
        Option(
            metavar="NAME",
            callback=_penalty,
            help="l2 (default); l1 or elasticnet to keep few columns; firth for Firth's fit.",
        ),
    ] = None,
    inference: Annotated[
        bool, Option("--inference", help="Fit logistic regression without a penalty, and show odds ratios.")
    ] = False,
    l1_ratio: Annotated[
        float | None, Option(metavar="R", min=0, max=1, help="The share of L1 in the elastic net. Default: 0.5.")
    ] = None,
    gamma: Annotated[float | None, Option(help="The kernel's coefficient.")] = None,
    degree: Annotated[int | None, Option(help="The polynomial kernel's degree.")] = None,
    coef0: Annotated[float | None, Option(help="The constant in the polynomial and sigmoid kernels.")] = None,
    epsilon: Annotated[float | None, Option(help="Half the width of the regression tube.")] = None,
    nu: Annotated[float | None, Option(help="The fraction of rows that may violate the margin.")] = None,
    components: Annotated[int | None, Option(help="Approximate the kernel with this many landmark rows.")] = None,
    balanced: Annotated[bool, Option("--balanced", help="Give every class the same total weight.")] = False,
    metric: Annotated[
        str | None,
        Option(metavar="NAME", callback=_metric, help=f"What chooses C: {', '.join(CLASS_METRICS | VALUE_METRICS)}."),
    ] = None,
    group: Annotated[str | None, Option(metavar="COLUMN", help="Keep rows with the same value in one fold.")] = None,
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="Validate on later rows, by this date or number.")
    ] = None,
    case: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Tell its values apart by letter case. Repeatable.")
    ] = None,
    probability: Annotated[bool, Option("--probability", help="Calibrate probabilities.")] = False,
    multilabel: Annotated[
        bool, Option("--multilabel", help="LIBSVM rows have lists of labels. Default: if some row has several.")
    ] = False,
    tol: Annotated[float | None, Option(help="The relative duality gap to reach.")] = None,
    max_iter: Annotated[int | None, Option(help="Stop each fit after this many rounds.")] = None,
    max_time: Seconds = None,
    jobs: Annotated[int | None, Option(help="Threads to use. Default: all cores.")] = None,
    scheduler: Scheduler = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write a page that explains the fit.")] = None,
    weight: Weight = None,
    drop: Drop = None,
    keep: Keep = None,
    text: Text = None,
    words: Words = None,
    scale: Annotated[
        bool | None, Option(help="Standardise numbers. Default: in tables only.", show_default=False)
    ] = None,
    encode: Encode = True,
    impute: Impute = True,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    skip: Skip = 0,
    header: Header = None,
    sheet: Sheet = None,
    missing: Missing = None,
    as_json: Json = False,
) -> None:
    """Fit a model, certify it, and save it.

    The default is a linear support vector machine, or its regression form if the target is a measurement.

    \b
    Examples:
      widemargin fit titanic.csv --target Survived -o titanic.wm --report titanic.html
      widemargin fit train.libsvm -C 1 -o model.wm
      widemargin fit genes.csv --target tumour --penalty l1
      widemargin fit trial.csv --target relapse --inference
      widemargin fit wine.csv --target quality --model svr --kernel rbf -o wine.wm
    """
    from widemargin._cli.fit.command import run_fit

    parameters = {"kernel": kernel, "C": C, "gamma": gamma, "degree": degree, "coef0": coef0, "epsilon": epsilon}
    parameters |= {"nu": nu, "n_components": components, "tol": tol, "max_iter": max_iter, "max_time": max_time}
    parameters |= {"n_jobs": jobs, "class_weight": "balanced" if balanced else None, "probability": probability or None}
    parameters |= {"penalty": penalty, "l1_ratio": l1_ratio}
    roles = Roles(
        target,
        weight,
        drop or [],
        keep or [],
        text or [],
        encode,
        impute,
        scale,
        multilabel,
        group,
        time,
        case or [],
        words or [],
    )
    given = {name: value for name, value in parameters.items() if value is not None}
    run_fit(
        Reading(data, encoding, delimiter, decimal, skip, header, sheet, missing or []),
        roles,
        model,
        given,
        output,
        report,
        as_json,
        scheduler,
        metric,
        inference,
    )


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A model saved by fit.", show_default=False)],
    data: Data,
    output: Annotated[
        Path | None, Option("-o", "--output", help="A .csv or .xlsx file. Default: standard output.")
    ] = None,
    scores: Annotated[bool, Option("--scores", help="Add the decision scores, under a header.")] = False,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add each class's probability, under a header.")
    ] = False,
    identifiers: Annotated[
        list[str] | None, Option("--id", metavar="COLUMN", help="Carry a column through, as text. Repeatable.")
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="P", help="Predict the second class above this probability.")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Name the columns that pushed each row most.")] = False,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    skip: Skip = 0,
    header: Header = None,
    sheet: Sheet = None,
    missing: Missing = None,
    as_json: Json = False,
) -> None:
    """Write a prediction for each row, and score them if the target is there.

    \b
    Examples:
      widemargin predict model.wm new.csv -o labels.csv
      cat new.csv | widemargin predict model.wm - --scores
    """
    from widemargin._cli.predict.command import run_predict

    wanted = Wanted(scores, probabilities, explain, identifiers or [], threshold)
    run_predict(
        model, Reading(data, encoding, delimiter, decimal, skip, header, sheet, missing or []), output, wanted, as_json
    )


@app.command()
def check(
    data: Data,
    target: Target = None,
    max_time: Seconds = None,
    weight: Weight = None,
    drop: Drop = None,
    keep: Keep = None,
    text: Text = None,
    words: Words = None,
    encode: Encode = True,
    impute: Impute = True,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    skip: Skip = 0,
    header: Header = None,
    sheet: Sheet = None,
    missing: Missing = None,
    as_json: Json = False,
) -> None:
    """Tell whether a hyperplane can separate the classes, with a proof either way.

    \b
    Example:
      widemargin check trial.csv --target outcome
    """
    from widemargin._cli.check import run_check

    roles = Roles(target, weight, drop or [], keep or [], text or [], encode, impute, scale=False, words=words or [])
    run_check(Reading(data, encoding, delimiter, decimal, skip, header, sheet, missing or []), roles, max_time, as_json)


@app.command()
def export(
    model: Annotated[Path, Argument(help="A model saved by fit.", show_default=False)],
    output: Annotated[Path, Option("-o", "--output", help="The file: .onnx, .h, .sql, .libsvm or .liblinear.")],
    form: Annotated[
        str | None,
        Option(
            "--format",
            metavar="NAME",
            callback=_one_of("onnx", "c", "sql", "libsvm", "liblinear"),
            help="onnx, c, sql, libsvm or liblinear. Default: by the file's ending.",
        ),
    ] = None,
    name: Annotated[str | None, Option(help="What the names in a C header begin with. Default: model.")] = None,
    dtype: Annotated[
        str, Option(metavar="TYPE", callback=_one_of("float64", "float32"), help="Of the inputs of ONNX or C.")
    ] = "float64",
    table: Annotated[str | None, Option(metavar="NAME", help="The table that SQL reads. Default: data.")] = None,
    identifiers: Annotated[
        list[str] | None, Option("--id", metavar="COLUMN", help="Carry a column through the SQL query. Repeatable.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a model in a form that runs without widemargin, and say what its inputs are.

    \b
    Examples:
      widemargin export model.wm -o model.onnx
      widemargin export model.wm -o churn.h --name churn
      widemargin export model.wm -o churn.sql --table customers --id customer
    """
    from widemargin._cli.export import run_export

    run_export(model, output, form, name, dtype, table, identifiers or [], as_json)


@app.command()
def run(
    script: Annotated[str, Argument(help="A Python program, or -m and a module.", show_default=False)],
    arguments: Annotated[list[str] | None, Argument(help="The program's own.", show_default=False)] = None,
) -> None:
    """Run a Python program in which scikit-learn's names give our estimators.

    \b
    Example:
      widemargin run train.py --epochs 3
    """
    # Only to be listed in the help: `main` runs it itself.


@app.command("compile")
def compile_ahead() -> None:
    """Compile all inner loops now, so that no later fit waits for that. It takes a few minutes."""
    from widemargin._cli.rehearsal import run_compile

    run_compile()


@app.command()
def demo() -> None:
    """Fit, save and use a model of the Wisconsin breast cancer data."""
    from widemargin._cli.demo import run_demo

    run_demo()


for _tool in LIBSVM_TOOLS:  # Only to be listed in the help: `main` runs them itself.
    _owner = f"LIBSVM's {_tool}".replace("LIBSVM's liblinear-", "LIBLINEAR's ")
    app.command(_tool, help=f"{_owner}, with its flags and files.")(lambda: None)
