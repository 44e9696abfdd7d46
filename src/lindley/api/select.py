"""`ly.select`: maximum entropy sampling of sites."""

from collections.abc import Iterable
from numbers import Integral

import numpy as np

from lindley.api.reporting import write_report
from lindley.control import Control, Progress, controlled
from lindley.errors import InputError
from lindley.files.sheets import Source
from lindley.numerics.threads import single_threaded
from lindley.results.selection import Selection
from lindley.sites.kernels import Kernel
from lindley.sites.matrices import read_covariance
from lindley.sites.network import Name, Network, find
from lindley.sites.places import locate, read_places
from lindley.sites.readings import read_readings
from lindley.sites.solve import conditioning, solve

__all__ = ["Kernel", "select"]

_REFERENCES = [
    "Shewry and Wynn (1987). Maximum entropy sampling. Journal of Applied Statistics 14.",
    "Glover (1989). Tabu search, part I. ORSA Journal on Computing 1.",
]


def select(
    covariance: Source = None,
    size: int | None = None,
    *,
    sites: Source = None,
    kernel: Kernel | None = None,
    readings: Source = None,
    required: Iterable[Name] | Name | None = None,
    forbidden: Iterable[Name] | Name | None = None,
    exact: bool = False,
    seed: int = 0,
    time_limit: float | None = None,
    progress: Progress | None = None,
) -> Selection:
    """Choose the `size` sites whose covariance has the largest determinant, and bound the best.

    Give a `covariance` matrix, or the coordinates of `sites` and a `kernel`, or past `readings`
    with a column for each site. Each is a path, a data frame or an array. `size` counts the
    `required` sites too. With `exact`, branch and bound goes on until the best subset is proved.
    At the `time_limit`, in seconds, or on Ctrl-C, the best so far is returned with its gap.
    """
    size, seed = _whole("size", size, 1), _whole("seed", seed, 0)
    with single_threaded(), controlled(time_limit, progress) as control:
        network = _network(covariance, sites, kernel, readings, control)
        inside = find(network.names, required, "required")
        outside = find(network.names, forbidden, "forbidden")
        rng = np.random.default_rng(seed)
        found = solve(network, size, inside, outside, exact, rng, control)
        stopped_early = control.expired
        effect = conditioning(network.covariance, found.order)
    notes = list(network.notes)
    if repeats := int((network.duplicate_of != np.arange(len(network.duplicate_of))).sum()):
        notes.append(f"Sites that duplicate another: {repeats:,}. At most one of a kind is chosen.")
    return Selection(
        reporter=write_report,
        names=network.names,
        coordinates=network.coordinates,
        variances=network.covariance.variances,
        order=found.order,
        required=int(np.isin(found.order, inside).sum()),
        **effect._asdict(),
        gap=float(found.gap),
        bound_method=found.bound.method,
        method="pivoted Cholesky, tabu exchange" + ", branch and bound" * found.branched,
        seed=seed,
        stopped_early=stopped_early,
        notes=notes,
        references=[*_REFERENCES, *network.references, *found.bound.references],
    )


def _whole(name: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"The {name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def _network(
    covariance: Source, sites: Source, kernel: Kernel | None, readings: Source, control: Control
) -> Network:
    given = sum(source is not None for source in (covariance, kernel, readings))
    if not given and sites is not None:
        raise InputError(
            "Coordinates need a kernel. Give at least its length scale: --length-scale 50, "
            "or kernel=Kernel('matern', length_scale=50) in Python."
        )
    if given != 1 or (kernel is not None and sites is None):
        raise InputError("Give just one of: a covariance, sites with a kernel, or readings.")
    if kernel is not None:
        if not isinstance(kernel, Kernel):
            raise InputError(
                "The kernel must be a Kernel, such as Kernel('matern', length_scale=50)."
            )
        return read_places(sites, kernel)
    network = (
        read_readings(readings, control) if covariance is None else read_covariance(covariance)
    )
    return network if sites is None else locate(network, sites)
