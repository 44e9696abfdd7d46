"""The example of Sebastiani and Wynn, "Bayesian Experimental Design and Shannon Information".

Prints the best place for one run, with the paper's value in brackets, and draws its figures.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import lindley as ly

HIGHS = [0.8, 1, 5, 10]  # theta is uniform from 0.5 to each
ROWS = {  # the criterion, the noise, and the values printed
    "sigma 0.35": ("entropy", 0.35, [1.37, 1.30, 0.46, 0.26]),
    "sigma 0.40": ("entropy", 0.40, [1.55, 1.37, 0.46, 0.26]),
    "sigma 0.45": ("entropy", 0.45, [1.56, 1.37, 0.46, 0.26]),
    "sigma 0.50": ("entropy", 0.50, [1.56, 1.37, 0.46, 0.26]),
    "large variance": ("large-variance", 0.35, [1.56, 1.37, 0.46, 0.26]),
    "E log I (D)": ("D", 0.35, [1.54, None, None, None]),
    "E I (fisher)": ("fisher", 0.35, [None, 1.45, 1, 1]),
}


def decay(high, sigma=0.35):
    return ly.Study(
        factors={"x": ly.Range(0, 2)},
        parameters={"theta": ly.Uniform(0.5, high)},
        model=f"normal(exp(-theta * x), {sigma})",
    )


def column(high):
    cells = {}
    for row, (criterion, sigma, printed) in ROWS.items():
        x = ly.design(decay(high, sigma), runs=1, criterion=criterion).table.x[0]
        theirs = printed[HIGHS.index(high)]
        cells[row] = f"{x:.4f}" + (f" [{theirs:.2f}]" if theirs else "")
    one, three = ly.design(decay(high), runs=1), ly.design(decay(high), runs=3)
    return cells | {
        "gain of one run": f"{one.value:.6f}",
        "three runs": ", ".join(f"{x:.4f}" for x in three.table.x.unique()),
        "their gain": f"{three.value:.6f}",
    }


def draw(axes, high):
    study, grid = decay(high), np.linspace(0, 2, 41)
    noise = np.log(2 * np.pi * np.e * 0.35**2) / 2
    for criterion, offset, style in (("entropy", 0, "-"), ("large-variance", noise, "--")):
        values = [ly.evaluate(study, [x], criterion=criterion).value + offset for x in grid]
        axes.plot(grid, values, style, label=criterion)
    axes.set(title=f"theta from 0.5 to {high}", xlabel="x", ylabel="entropy of y (nats)")
    axes.legend()


print(pd.DataFrame({f"U(0.5, {high})": column(high) for high in HIGHS}).to_string())

figure = Figure((9, 7), layout="constrained")
for axes, high in zip(figure.subplots(2, 2).flat, HIGHS, strict=True):
    draw(axes, high)
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/sebastiani_wynn.png")
print("Drew figures/sebastiani_wynn.png")
