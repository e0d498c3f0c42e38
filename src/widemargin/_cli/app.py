"""The commands and their options."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

app = Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def fit(
    data: Annotated[Path, Argument(help="LIBSVM text, or a numeric CSV file.")],
    output: Annotated[Path, Option("-o", "--output", help="Where to save the model.")],
    target: Annotated[str | None, Option(help="The column to predict.")] = None,
    C: Annotated[float, Option("-C", help="The price of slack; inf for the hard margin.")] = 1.0,
) -> None:
    """Fit a linear support vector machine, and save it."""
    from widemargin._cli import commands

    commands.fit(data, target, C, output)


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A model saved by fit.")],
    data: Annotated[Path, Argument(help="Rows in the format of the training file.")],
    output: Annotated[Path | None, Option("-o", "--output", help="Where to write the labels.")] = None,
) -> None:
    """Predict a label for each row."""
    from widemargin._cli import commands

    commands.predict(model, data, output)


@app.command()
def demo() -> None:
    """Fit, save and use a model of the Wisconsin breast cancer data."""
    from widemargin._cli import commands

    commands.demo()
