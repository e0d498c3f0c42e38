"""Run the guide's examples, and save each picture where the guide links to it."""

import re
from pathlib import Path

import matplotlib
from matplotlib import pyplot

DOCS = Path(__file__).resolve().parent
_EXAMPLE = re.compile(r"```python\n(.*?)```(?:\n\n!\[[^]]*]\(([^)]*)\))?", re.DOTALL)


def run_examples(page: Path, pictures: Path) -> int:
    """Run a page's Python blocks in one namespace. Returns how many there were."""
    matplotlib.use("Agg")
    examples, namespace = _EXAMPLE.findall(page.read_text(encoding="utf-8")), {}
    for code, picture in examples:
        exec(compile(code, page, "exec"), namespace)
        if picture:
            pyplot.savefig(pictures / Path(picture).name, dpi=95, bbox_inches="tight", metadata={"Software": None})
        pyplot.close("all")
    return len(examples)


if __name__ == "__main__":
    run_examples(DOCS / "guide.md", DOCS / "pictures")
