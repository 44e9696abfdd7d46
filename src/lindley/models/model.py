"""What every kind of model offers: the distribution of a run's data, given the parameters."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from lindley.effort.models import CACHED_PAIRS, PREDICTION
from lindley.errors import InputError
from lindley.factors import Factor, decode, describe
from lindley.formulas.formula import Formula
from lindley.models.observation import Observation
from lindley.numerics.arrays import Array, power_of_two
from lindley.numerics.tracing import Pytree

_FEWEST_DRAWS = 512  # in a batch, below which Python's overhead outweighs the arithmetic


class Model(Pytree):
    """Explicit, an ODE or a black box; or made of others. Models with one `key` are the same.

    theta is (draws, p), runs are (n, factors), and the fields of a prediction are (draws, n).

    NumPy code calls the model, or `compute`. Traced code calls `predict` and `slopes` on
    `reading(table)`, with a table that `tabulate` made beforehand, outside the trace.
    """

    responses: tuple[str, ...]
    reads: set[str]  # the names on which the responses may depend
    cost = PREDICTION  # rough seconds for one draw at one run, from which effort is planned
    precision = 1e-13  # the relative size of noise in `slopes`
    differentiable = True  # it has derivatives with respect to the factors
    traceable = True  # `predict` is plain arithmetic, which compiles quickly and needs no table
    misfit: float | None = None  # of any emulator in it, in standard deviations of the noise

    def __init__(
        self, factors: Mapping[str, Factor], unknown: Iterable[str], known: Mapping[str, float]
    ) -> None:
        self.factors, self.unknown, self.known = dict(factors), tuple(unknown), dict(known)
        self.quantities: dict[str, Formula] = {}
        self.key: Hashable = np.random.default_rng().bytes(16)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.key == other.key

    @property
    def seconds(self) -> float:
        """The cost by the clock, if that is known. It may only cap work, lest answers vary."""
        return self.cost

    # What can be proved of it.

    @property
    def varies(self) -> Observation:
        """For each field of each response, whether the parameters may enter it."""
        raise NotImplementedError

    @property
    def polynomial(self) -> bool:
        """Whether it is surely a polynomial with normal noise, and so has no narrow feature."""
        return False

    @property
    def has_steps(self) -> bool:
        """Whether it is seen to jump or bend sharply as a factor moves."""
        return False

    def landmarks(self, theta: np.ndarray, run: np.ndarray) -> np.ndarray:
        """Numbers that may be the position of a feature along a factor."""
        return np.append(theta, list(self.known.values()))

    # For traced code.

    def predict(self, theta: Array, runs: Array) -> Observation:
        """Unchecked."""
        raise NotImplementedError

    def slopes(self, theta: Array, runs: Array) -> tuple[Observation, Observation]:
        """The prediction, and its derivatives by theta with fields (p, draws, n)."""
        raise NotImplementedError

    def tabulate(self, theta: np.ndarray, runs: np.ndarray, slopes: bool) -> Any:
        """A costly model's work on these draws and runs, as a pytree for `reading`. Or None."""
        return None

    def reading(self, table: Any) -> "Model":
        """The model as traced code sees it: good for the table's draws alone, and cheap."""
        return self

    @property
    def example(self) -> tuple[np.ndarray, np.ndarray]:
        """Arguments of the right shapes to trace it with."""
        return np.ones((1, len(self.unknown))), np.zeros((1, len(self.factors)))

    # For NumPy code.

    def __call__(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        """The prediction. One that is not a distribution is an error that says where."""
        return self.check(self.compute(theta, runs), theta, runs)

    def compute(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        """The prediction, unchecked."""
        raise NotImplementedError

    def attempt(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        """Likewise, but with NaN wherever the model would raise an error."""
        return self.compute(theta, runs)

    def batch_size(self, runs: int) -> int:
        """How many draws are best computed at once, at so many runs."""
        return max(power_of_two(CACHED_PAIRS / max(runs, 1)), _FEWEST_DRAWS)

    def prepare(self, theta: np.ndarray, run: np.ndarray) -> None:
        """Compile now all that `compute` could need, and not in the middle of a measurement."""

    def map(self, change: Callable[["Model", np.ndarray], "Model"]) -> "Model":
        """With each rival, or else the model, replaced by change(it, its columns of theta)."""
        return change(self, np.arange(len(self.unknown)))

    # For messages.

    def check(self, data: Observation, theta: np.ndarray, runs: np.ndarray) -> Observation:
        for name, family in zip(self.responses, data, strict=True):
            for rule, values, valid in family.rules():
                if not valid.all():
                    i, j = np.argwhere(~valid)[0]
                    self.explain(theta[i], runs[j])
                    found = "" if values is None else f", but is {values[i, j]:.6g}"
                    raise InputError(
                        f"Response {name}: {rule}{found.replace('nan', 'NaN')} "
                        f"{self.place(theta[i], runs[j])}. Change the model, or narrow the "
                        "factor's range or the prior."
                    )
        return data

    def explain(self, theta: np.ndarray, run: np.ndarray) -> None:
        """Raises an error, if the model itself knows why it gave no distribution here."""

    def place(self, theta: np.ndarray, run: np.ndarray) -> str:
        parameters = describe(dict(zip(self.unknown, theta, strict=True)))
        settings = describe(decode(self.factors, run[: len(self.factors)]))
        return f"at the run {settings} with {parameters}"
