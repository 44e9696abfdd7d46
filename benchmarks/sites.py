"""`lindley select`: the standard matrices, a proof, a large network, and a trial on ozone."""

import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from timing import Timed, command

import lindley as ly
from lindley.control import Control
from lindley.sites.readings import estimate

Row = tuple[str, str, str]

# Sites, size, the best value known and the tightest bound published.
PUBLISHED = [
    (63, 10, -18.2986, -18.2986),
    (63, 30, -63.3431, -63.3431),
    (63, 50, -116.0028, -116.0028),
    (90, 20, 111.482, 112.118),
    (90, 60, 303.019, 303.757),
    (124, 20, 77.826, 78.334),
    (124, 60, 164.012, 167.362),
    (124, 100, 162.864, 164.476),
]
RANDOM_SUBSETS = 200


def rows(shared: Path | None) -> Iterable[Row]:
    yield large_network()
    if shared:
        yield from matrices(shared / "data")
        yield from ozone(shared / "data" / "ozone2_daily.csv")


def select(*arguments: object) -> Timed:
    return command("select", "--json", *arguments)


def matrices(data: Path) -> Iterable[Row]:
    for n, size, best, bound in PUBLISHED:
        answer, seconds, _ = select("--covariance", data / f"covariance{n}.csv", "--size", size)
        yield (
            f"select {size} of covariance{n}",
            f"{answer['value']:.4f}, bound {answer['upper_bound']:.4f}, in {seconds:.1f} s",
            f"{best}, bound {bound}, in 3 s",
        )
    answer, seconds, _ = select("--covariance", data / "covariance63.csv", "--size", 30, "--exact")
    outcome = "proved" if answer["optimal"] else "not proved"
    yield "select 30 of covariance63, exact", f"{outcome} in {seconds:.1f} s", "proved in 500 s"


def large_network() -> Row:
    points = pd.DataFrame(np.random.default_rng(0).random((100_000, 2)), columns=["x", "y"])
    with tempfile.TemporaryDirectory() as folder:
        points.to_csv(path := Path(folder) / "sites.csv", index=False)
        answer, seconds, megabytes = select(
            "--sites", path, "--size", 200, "--length-scale", 0.1, "--nugget", 0.01
        )
    return (
        "select 200 of 100,000 sites, Matern 1.5",
        f"gap {answer['gap'] / 200:.2f} a site, in {seconds:.0f} s and {megabytes:.0f} MB",
        "30 s and 1 GB",
    )


def ozone(path: Path) -> Iterable[Row]:
    """Choose 20 stations on half of the days, and predict the others on the remaining days."""
    readings = pd.read_csv(path, index_col="date").to_numpy()
    days = np.arange(len(readings))
    for name, seen in {"alternate days": days % 2 == 0, "first half": days < len(days) / 2}.items():
        usable = (~np.isnan(readings[seen])).sum(0) >= 3
        past, future = readings[seen][:, usable], readings[~seen][:, usable]
        covariance, anomalies = estimate(past, Control())[0], future - np.nanmean(past, 0)
        ours = kriging_error(covariance, anomalies, ly.select(readings=past, size=20).order)
        rng = np.random.default_rng(0)
        random = np.array(
            [
                kriging_error(covariance, anomalies, rng.permutation(len(covariance))[:20])
                for _ in range(RANDOM_SUBSETS)
            ]
        )
        yield (
            f"ozone, 20 of {len(covariance)} stations chosen on {name}",
            f"RMS error {ours:.2f} ppb, below {(ours < random).mean():.0%} of random subsets",
            f"random subsets: {random.mean():.2f} ppb, sd {random.std():.2f}",
        )


def kriging_error(covariance: np.ndarray, anomalies: np.ndarray, chosen: np.ndarray) -> float:
    """The RMS error at the other stations, from those chosen that reported on each day."""
    errors = []
    for day in anomalies:
        known = chosen[~np.isnan(day[chosen])]
        weights = np.linalg.solve(covariance[np.ix_(known, known)], day[known])
        errors.append(np.delete(day - covariance[:, known] @ weights, chosen))
    return float(np.sqrt(np.nanmean(np.square(errors))))


if __name__ == "__main__":
    for row in rows(Path(sys.argv[1])):
        print(*row, sep=" | ", flush=True)
