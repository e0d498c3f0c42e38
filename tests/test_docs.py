"""The documents' examples run, and the documents name everything that is public, and nothing that is gone."""

import math
import re
import shlex
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import widemargin
from docs.draw import DOCS, run_examples
from tests.cli.test_command import CLEAN
from tests.conftest import unavailable

PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
PACKAGE = Path(widemargin.__file__).parent


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_python_examples(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if page.name == "inference.md":
        data = np.load(request.getfixturevalue("data_folder") / "npz/endometrial.npz")
        pd.DataFrame(data["X"], columns=["NV", "PI", "EH"]).assign(HG=data["y"]).to_csv("endometrial.csv", index=False)
    if page.name == "shipping.md":
        warnings.simplefilter("ignore")  # Those of other projects.
        if not all(map(find_spec, ("eli5", "m2cgen", "mlflow", "optuna", "shap", "skops"))):
            unavailable("needs the extra [tools]")
    assert run_examples(page, tmp_path) > 0


def test_command_examples(command, tmp_path):
    for name in ("sales.csv", "new.csv"):
        (tmp_path / name).write_text(CLEAN)
    (tmp_path / "train").write_text("1 1:1\n1 1:2\n2 1:5\n2 1:6\n")
    (tmp_path / "endometrial.csv").write_text("NV,HG\n" + "0,0\n0,1\n1,1\n" * 5)
    run_examples(DOCS / "walkthrough.md", tmp_path)
    lines = [
        line
        for page in PAGES
        for line in re.findall(r"^widemargin (\w.*?)(?:  +#.*)?$", page.read_text(), re.MULTILINE)
    ]
    assert lines
    for line in lines:
        if ".onnx" not in line or find_spec("onnxruntime"):  # The newest Python may have no wheels of it.
            command(*shlex.split(line))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert [
        link for link in re.findall(r"]\(([\w./-]+)[)#]", page.read_text()) if not (page.parent / link).exists()
    ] == []


def test_the_reference_names_everything_public():
    reference = (DOCS / "api.md").read_text()
    listed = re.findall(r"^   (\w+)$", reference, re.MULTILINE)
    assert sorted(listed) == sorted([*widemargin.__all__, *widemargin.plot.__all__])


def test_the_architecture_names_files_that_exist():
    paths = re.findall(r"`((?:_|tests/)\w*/[\w/.]*)`", (DOCS / "architecture.md").read_text())
    assert paths
    assert [path for path in paths if not ((PACKAGE / path).exists() or (DOCS.parent / path).exists())] == []


@pytest.mark.parametrize("target", [-1.0, 1.0])
@pytest.mark.parametrize("score", [-30.0, -1.0, 0.3, 1.0, 4.0])
def test_the_example_loss_agrees_with_its_derivatives_and_conjugate(score, target):
    namespace, step = {"__name__": "round_hinge"}, 1e-5
    exec(re.search(r"```text\n(.*?)```", (DOCS / "architecture.md").read_text(), re.DOTALL)[1], namespace)
    below, (loss, multiplier, curvature), above = (
        namespace["derivatives"](score + move, target, None) for move in (-step, 0, step)
    )
    assert (below[0] - above[0]) / (2 * step) == pytest.approx(multiplier, rel=1e-6)
    assert (below[1] - above[1]) / (2 * step) == pytest.approx(curvature, rel=1e-5)
    assert curvature <= 1 / namespace["ROUND_HINGE"].ridge
    assert namespace["conjugate"](multiplier, target, None) == pytest.approx(loss + multiplier * score, rel=1e-12)
    assert namespace["conjugate"](-multiplier, target, None) == -math.inf


def test_every_citation_is_among_the_references():
    """A citation is a year in brackets, with its first author shortly before it."""
    papers = re.findall(r"^\| (\w+)[^|]* \| (\d{4}) \|", (DOCS / "references.md").read_text("utf-8"), re.MULTILINE)
    texts = [" ".join(path.read_text("utf-8").split()) for path in [*PAGES, *PACKAGE.rglob("*.py")]]
    citations = [
        (text[max(found.start() - 200, 0) : found.start()], found[1])
        for text in texts
        for found in re.finditer(r'(?:(?<=[a-z"]) \(|(?<=[a-z]{3}), )((?:19|20)\d\d)\)', text)
    ]
    assert len(citations) > 30
    assert [
        (before[-80:], year)
        for before, year in citations
        if not any(author in before and year == its_year for author, its_year in papers)
    ] == []
