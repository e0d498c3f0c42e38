"""Run benchmark suites, and print a Markdown table for each."""

import argparse
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from benchmarks import data, inference, kernel, linear, repeats, search, small, smooth, sparse, threads
from benchmarks.measure import TIME_LIMIT
from benchmarks.table import measure_peers, place, run_suite
from benchmarks.versions import other_version

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
SUITES = {
    "smooth": partial(smooth.races, smooth.TWO_CLASSES),
    "squared-hinge": partial(smooth.races, smooth.SQUARED_HINGE),
    "logistic": partial(smooth.races, smooth.LOGISTIC),
    "logistic-tall": partial(smooth.races, smooth.TALL_LOGISTIC),
    "hinge": linear.hinge,
    "hinge-long": partial(linear.hinge, tasks=linear.LONG_TASKS),
    "threads": threads.long_fits,
    "regression": linear.regression,
    "perceptron": linear.perceptron,
    "separability": linear.separability,
    "kernel": kernel.dense,
    "sparse-kernel": kernel.sparse,
    "predict": kernel.prediction,
    "predict-one": partial(kernel.prediction, one_at_a_time=True),
    "probes": partial(smooth.races, smooth.PROBES),
    "classes": partial(smooth.races, smooth.SPARSE),
    "large": partial(smooth.races, smooth.LARGE, first=("Cyanure", "intelex")),
    "l1": sparse.l1,
    "l1-path": sparse.l1_path,
    "crammer-singer": sparse.crammer_singer,
    "inference": inference.tables,
    "by-column": inference.by_column,
    "firth": inference.firth,
    "splits": repeats.splits,
    "cliffs": repeats.cliffs,
    "search-linear": search.linear,
    "search-rbf": search.rbf,
    "probability": search.probability,
    "probability-cost": partial(search.probability, against_plain_fit=True),
    "small": small.fits,
    "start-up": small.start_up,
    "read": small.reading,
    "hard-margin": linear.hard_margin,
    "hard-margin-svc": partial(linear.hard_margin, peer="SVC(C=1e12)"),
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="+", choices=SUITES)
parser.add_argument("--data", type=Path, help="the folder of public data; without it, data are generated")
parser.add_argument("--only", default="", help="run only the tasks whose name contains this")
parser.add_argument("--limit", type=float, default=TIME_LIMIT, help="a peer's seconds (default: %(default)g)")
parser.add_argument("--against", type=Path, help="the `src` folder of another version, which becomes the only peer")
parser.add_argument("--write", action="store_true", help="also replace each suite's table in docs/benchmarks.md")
options = parser.parse_args()
if not options.limit > 0:
    parser.error("--limit must be positive")
if options.write and (options.only or options.against or not options.data):
    parser.error("--write needs --data, and goes with neither --only nor --against")
for suite in options.suites if options.write else ():
    place(suite, PAGE)  # Fail before the wait.
for suite in options.suites:
    print(f"## {suite}{'' if options.data else ' (generated data)'}\n", flush=True)
    races = partial(SUITES[suite], partial(data.task, folder=options.data))
    usual = nullcontext(partial(measure_peers, limit=options.limit))
    with other_version(options.against, races) if options.against else usual as time_peers:
        table = run_suite((race for race in races() if options.only in race.name), time_peers)
    print(table, end="\n\n", flush=True)
    if options.write:
        before, after = place(suite, PAGE)
        PAGE.write_text(f"{before}\n{table}\n\n{after}", "utf-8")
