"""Studies with groups: the published targets, and random studies that are held to what must be so.

`python benchmarks/groups.py FIRST COUNT` prints a line for each random study, and the tallies.
"""

import math
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from random_studies import agree

import lindley as ly

_ERRORS = 4.5  # as for the other random studies


def _timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def rows(shared: Path | None) -> Iterator[tuple[str, str, str]]:
    if not shared:
        return
    studies = {path.stem: ly.load(path) for path in (shared / "studies").glob("*.toml")}
    warfarin, sparse = studies["warfarin"], studies["sparse"]
    published = shared / "designs" / "warfarin-32x8.published.csv"
    many = replace(sparse, groups={"subject": replace(sparse.groups["subject"], count=1000)})
    ly.evaluate(warfarin, published, first_order=True)  # so that what follows is warm
    for name, call, target in (
        ("warfarin as published, first order", (warfarin, published, True), "52.4480"),
        ("warfarin as published", (warfarin, published, False), "52.28 ± 0.02 in 0.5 s"),
        ("warfarin, first order", (warfarin, None, True), "52.7594 in 3 s"),
        ("warfarin", (warfarin, None, False), "52.59 in 12 s"),
        ("multidose, first order", (studies["multidose"], None, True), "40.5277 in 1 s"),
        ("sparse", (sparse, None, False), "±0.02 in 25 s"),
        ("sparse, 1,000 subjects", (many, None, False), "twice the time"),
        ("split-plot, D", (studies["split-plot"], None, False), "7.8952 in 3 s"),
        ("split-plot, I", (studies["split-plot"].asking(criterion="I"), None, False), "-0.71744"),
    ):
        study, runs = call[0].asking(first_order=call[2]), call[1]
        found, seconds = _timed(lambda s=study, r=runs: ly.evaluate(s, r) if r else ly.design(s))
        yield (
            name,
            f"{found.value:.5f} ± {found.error:.3f} in {seconds:.1f} s",
            target,
        )


def known_gain(rng: np.random.Generator) -> tuple[ly.Study, dict, float]:
    """A linear mixed model that cannot be proved linear, so that its effects are integrated."""
    count, runs, spreads = rng.integers(3, 20), rng.integers(2, 5), 10 ** rng.uniform(-1, 0.2, 3)
    x, member = rng.uniform(-1, 1, count * runs), np.arange(count * runs) // runs
    effects = {"u": f"lognormal(a, {spreads[0]})", "v": f"lognormal(b, {spreads[1]})"}
    study = ly.Study(
        {"x": ly.Range(-1, 1)},
        dict.fromkeys("ab", "normal(0, 1)"),
        f"normal(log(u + 0*x) + x * log(v), {spreads[2]})",
        groups={"g": ly.Group(int(count), int(runs), effects=effects)},
    )
    covariance = (spreads[0] ** 2 + spreads[1] ** 2 * np.outer(x, x)) * (member[:, None] == member)
    covariance, design = covariance + spreads[2] ** 2 * np.eye(len(x)), np.vander(x, 2)
    gain = np.linalg.slogdet(np.eye(2) + design.T @ np.linalg.solve(covariance, design))[1] / 2
    return study, {"x": x, "g": member}, gain


def random_study(rng: np.random.Generator) -> ly.Study:
    unit, runs, nested = 10.0 ** rng.integers(-2, 4), int(rng.integers(3, 6)), rng.random() < 0.25
    mean = rng.choice(["u + b*s", "exp(u) * exp(-b*s)", "u + 2*s / (b + s)"])
    response = rng.choice(
        ["normal({}, 0.3)", "lognormal({}, 0.3)", "binomial(12, logit={})", "poisson(5 * exp({}))"]
    ).format(f"{mean} + 0.3*w" + " + v" * nested)
    limits = ["count(t <= half) >= 2"] * int(rng.random() < 0.5)
    effects = {"u": str(rng.choice(["normal(a, sd)", "student_t(8, a, sd)"]))}
    groups = {
        "g": ly.Group(int(rng.integers(6, 60)), runs, int(rng.integers(1, 4)), effects, limits)
    }
    if nested:
        groups["g"] = replace(groups["g"], runs=None)
        groups["h"] = ly.Group(2, 2, effects={"v": "normal(0, 0.2)"}, within="g")
    return ly.Study(
        {"t": ly.Range(0, unit, unit / 20 * rng.integers(2)), "w": ly.Levels([0, 1], per="g")},
        {
            "a": "normal(0, 0.3)",
            "b": "lognormal(0, 0.3)",
            "sd": "lognormal(-1, 0.2)",
            "half": unit / 2,
        },
        {"s": f"3 * t / {unit}"},
        {"y": str(response)},
        groups=groups,
        criterion=str(rng.choice(["shannon", "D", "A"])),
    )


def check(index: int) -> None:
    """Limits are met, two seeds agree on reordered runs, and random times are no better."""
    study = random_study(rng := np.random.default_rng(index))
    table, group, span = (best := ly.design(study)).table, study.groups["g"], study.factors["t"]
    members = table.groupby("g")
    assert len(members) == group.count and (members.w.nunique() == 1).all(), "the members"
    assert len(Counter((*own.t, *own.w) for _, own in members)) <= group.arms, "the arms"
    gaps = table.groupby(list(study.groups)).t.diff().dropna()
    assert (gaps >= span.min_gap * (1 - 1e-8)).all(), "a gap"
    early = (table.t <= span.high / 2).groupby(table.g).sum()
    assert not group.constraints or early.min() >= 2, "a count"
    assert np.isfinite(best.value) and best.to_dict() and repr(best)
    agree(best, ly.evaluate(study, table.sample(frac=1, random_state=0), seed=1), "another seed")
    times = np.resize(rng.uniform(0, span.high, len(table) // group.count), len(table))
    if not (other := ly.evaluate(study, table.assign(t=times))).notes:
        assert other.value < best.value + _ERRORS * math.hypot(best.error, other.error), "random"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    within = passed = 0
    for index in range(first, first + count):
        study, runs, gain = known_gain(np.random.default_rng(index))
        found = ly.evaluate(study, runs, seed=index)
        within += abs(found.value - gain) <= 2 * found.error
        print(index, f"{gain:.4f}: {found.value:.4f} ± {found.error:.4f}", end="; ", flush=True)
        try:
            print(f"{_timed(lambda i=index: check(i))[1]:.1f} s", flush=True)
            passed += 1
        except Exception as error:
            print(f"FAILED {type(error).__name__}: {error}", flush=True)
    print(f"{within} of {count} known gains within two errors; {passed} of {count} studies pass")
