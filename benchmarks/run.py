"""Print our figures beside the targets, as Markdown tables."""

import argparse
import os
from importlib import import_module
from pathlib import Path

SUITES = [
    "designs",
    "gain",
    "peers",
    "scaling",
    "sites",
    "posterior",
    "models",
    "groups",
    "calibration",
    "random_studies",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default, all")
parser.add_argument("--shared", type=Path, help="a folder with referee.py, designs/ and data/")

if __name__ == "__main__":
    given = parser.parse_args()
    for name in set(given.suites) - set(SUITES):
        parser.error(f"there is no suite '{name}'")
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    for name in given.suites or SUITES:
        if cores:  # times are for one core, except where workers are the subject
            os.sched_setaffinity(0, cores if name == "models" else {min(cores)})
        suite = import_module(name)
        header = getattr(suite, "HEADER", ("case", "ours", "target"))
        print(f"\n## {name}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
        for row in suite.rows(given.shared):
            print(f"| {' | '.join(row)} |", flush=True)
