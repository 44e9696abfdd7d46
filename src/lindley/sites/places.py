"""Sites from their coordinates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lindley.errors import InputError
from lindley.files.arrays import (
    counts_rows,
    has_words_above_numbers,
    holds_labels,
    load_block,
    row_names,
)
from lindley.files.cells import is_summary
from lindley.files.names import match_headings
from lindley.files.sheets import Sheet, Source
from lindley.sites.covariance import first_duplicates
from lindley.sites.kernels import Kernel
from lindley.sites.network import Name, Network, listed

MAX_SITES = 2_000_000
EARTH_RADIUS = 6371.0088  # km, the mean
_HEADINGS = {
    "lon": ["lon", "longitude", "long", "lng", "lon_dd", "decimal_longitude"],
    "lat": ["lat", "latitude", "lat_dd", "decimal_latitude"],
    "x": ["x", "easting", "x_m", "x_km", "easting_m", "x_coord", "utm_x", "utm_e"],
    "y": ["y", "northing", "y_m", "y_km", "northing_m", "y_coord", "utm_y", "utm_n"],
    "z": ["z", "z_m", "z_km", "z_coord"],
}
_LABELS = ["site", "station", "sensor", "id", "site_id", "station_id", "sensor_id", "name",
           "site_name", "station_name", "label", "code", "index", "Unnamed: 0"]  # fmt: skip


def read_places(source: Source, kernel: Kernel) -> Network:
    names, coordinates = _read(source)
    points, where = np.column_stack(list(coordinates.values())), ", ".join(coordinates)
    if "lon" in coordinates:
        points, where = _on_globe(*points.T), f"{where}, in km on the globe"
    note = f"The covariance is the {kernel}, over {where}."
    return Network(kernel.on(points), names, first_duplicates(points), coordinates, (note,))


def locate(network: Network, source: Source) -> Network:
    """Give coordinates to sites whose covariance is known, for the map."""
    names, coordinates = _read(source)
    row_of = {str(name): row for row, name in enumerate(names)}
    if isinstance(names[0], int) or isinstance(network.names[0], int):
        if len(names) != len(network.names):
            raise InputError(
                f"{len(names):,} sites have coordinates, but there are {len(network.names):,}. "
                "Give one row for each, or name the sites in both tables."
            )
        named = network.names if isinstance(names[0], int) else names
        return replace(network, names=named, coordinates=coordinates)
    if absent := [name for name in network.names if name not in row_of]:
        raise InputError(f"There are no coordinates for {listed(absent)}. Add a row for each.")
    rows = [row_of[str(name)] for name in network.names]
    return replace(network, coordinates={axis: at[rows] for axis, at in coordinates.items()})


def _has_header(sheet: Sheet) -> bool:
    from_pandas = ["", *map(str, range(len(sheet.header) - 1))]
    return has_words_above_numbers(sheet) or sheet.header == from_pandas


def _read(source: Source) -> tuple[Sequence[Name], dict[str, np.ndarray]]:
    sheet = load_block(source, _has_header, [h for each in _HEADINGS.values() for h in each])
    if len(sheet.rows) > MAX_SITES:
        raise InputError(
            f"{sheet.label} has {len(sheet.rows):,} sites, over the limit of {MAX_SITES:,}. "
            "Use a coarser grid."
        )
    label, axes = _columns(sheet)
    if label is not None and is_summary(sheet.columns[label][-1]):
        raise InputError(f"{sheet.where(-1)} seems to sum up the others. Remove or rename it.")
    coordinates = {axis: sheet.numbers(j) for axis, j in axes.items()}
    for axis, values in coordinates.items():
        limit = {"lon": 360, "lat": 90}.get(axis, 1e100)
        if abs(values[i := int(np.abs(values).argmax())]) > limit:
            remedy = "Give degrees, or call the columns x and y." if limit < 1e3 else "Correct it."
            raise sheet.error(i, axes[axis], f"{values[i]:g} is beyond {limit:g}. {remedy}")
    return range(len(sheet.rows)) if label is None else row_names(sheet, label), coordinates


def _columns(sheet: Sheet) -> tuple[int | None, dict[str, int]]:
    """The column of names, if there is one, and the column of each coordinate."""
    axes = {}
    for axis, spellings in _HEADINGS.items():
        found = [j for js in match_headings(spellings, sheet.header).values() for j in js]
        if len(found) > 1:
            raise InputError(
                f"{sheet.label}: columns {found[0] + 1} and {found[1] + 1} could both be "
                f"'{axis}'. Rename or remove one."
            )
        if found:
            axes[axis] = found[0]
    if ("lon" in axes) != ("lat" in axes):
        raise InputError(f"{sheet.label} needs both a column 'lon' and a column 'lat', or neither.")
    named = match_headings(_LABELS, sheet.header)
    labels = [named[heading][0] for heading in _LABELS[:-2] if heading in named]
    labels += [j for j, cells in enumerate(sheet.columns) if holds_labels(cells)]
    labels += [named[heading][0] for heading in _LABELS[-2:] if heading in named]
    if any(sheet.header) and not sheet.header[0].strip():
        labels.append(0)
    elif not any(sheet.header) and len(sheet.columns) > 2 and counts_rows(sheet.columns[0]):
        raise InputError(
            f"{sheet.label}: the first column counts the rows, so it may be names or a coordinate. "
            "Add a header, such as 'site, x, y' or 'x, y, z'."
        )
    labels = [j for j in labels if j not in axes.values()]
    if "lon" in axes:
        axes = {axis: axes[axis] for axis in ("lon", "lat")}
    elif not ("x" in axes and "y" in axes):
        headings = {j: h.strip() or f"column {j + 1}" for j, h in enumerate(sheet.header)}
        axes = {heading: j for j, heading in headings.items() if j not in labels}
        if not axes or len(axes) < len(headings) - len(set(labels)):
            raise InputError(
                f"{sheet.label} needs a column of numbers for each coordinate, under headings "
                "that differ, such as 'lon, lat' or 'x, y'."
            )
    # A column such as 'site' may name a whole group, where 'id' tells its members apart.
    return max(labels, key=lambda j: len(set(sheet.columns[j])), default=None), axes


def _on_globe(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Points in space. Arcs would make smooth kernels indefinite; chords suit every kernel."""
    lon = np.where(np.abs(lat) == 90, 0, (lon % 360).round(10) % 360)  # one spelling for one place
    lon, lat = np.radians(lon), np.radians(lat)
    return EARTH_RADIUS * np.column_stack(
        [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    )
