"""Overstall, "A note on properties of using Fisher information gain for Bayesian design of
experiments".

Prints Shannon efficiencies in percent, with the paper's values in brackets, and draws them.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import lindley as ly

P = 10  # coefficients, each with a standard normal prior
RUNS = [10, 20, 30, 40, 50]
PRINTED = {
    "singular Fisher-optimal": [37.98, 28.45, 23.89, 21.07, 19.11],
    "worst": [33.99, 25.41, 21.32, 18.80, 17.04],
}

study = ly.Study(
    factors={f"x{j}": ly.Range(-1, 1) for j in range(1, P)},
    parameters={"b": ly.Normal(0, 1)},
    model="normal(linear(b), 1)",
)


def efficiencies(n):
    designs = {
        "singular Fisher-optimal": np.ones((n, P - 1)),
        "worst": np.zeros((n, P - 1)),
        "Fisher-optimal, ties ranked": ly.design(study, runs=n, criterion="fisher"),
    }
    gains = ly.compare(study, designs).table.set_index("design").value
    orthogonal = P * np.log(1 + n) / 2
    return 100 * np.exp((gains - orthogonal) / P)


table = pd.DataFrame({n: efficiencies(n) for n in RUNS}).rename_axis(None)
shown = table.map("{:.2f}".format)
for row, printed in PRINTED.items():
    shown.loc[row] += [f" [{value:.2f}]" for value in printed]
print(shown.rename_axis(columns="runs").to_string())

figure = Figure((7, 4), layout="constrained")
axes = table.T.plot(ax=figure.subplots(), marker="o", ylim=(0, 105), xticks=RUNS)
axes.set(xlabel="runs", ylabel="Shannon efficiency (%)")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/overstall.png")
print("Drew figures/overstall.png")
