"""Grids that give each cell's latitude and longitude, as WRF, ROMS and NEMO do.

Cells that form rows and columns in some projection are kept. Others are interpolated to such a grid.
"""

import functools
from collections.abc import Callable

import numpy as np
import pyproj
from scipy import sparse
from scipy.spatial import cKDTree

from ...core.arrays import Array
from ...core.errors import StreamphyError
from ...core.grid import Grid
from ...model.projection import Projection
from .plane import Plane

MAX_SHIFT = 0.2  # cells, by which a node may move to lie in its row and column
MAX_RADIUS_DEG = 60  # a wider grid fits no single projection, and gets one in degrees
POLAR_DEG = 85  # a grid centred beyond this latitude gets a polar projection
MAX_GROWTH = 4  # of the number of cells, by interpolation


def curvilinear(
    nodes: Array, declared: Projection | None = None, metres: tuple[Array, Array] | None = None
) -> Plane:
    """`nodes` are (y, x, 2), longitude first. `metres` are the file's own axes, if it has any."""
    if not (np.all(np.abs(nodes) <= (720, 90)) and np.ptp(nodes, axis=(0, 1)).all()):
        raise StreamphyError(
            "the cells' latitudes and longitudes have gaps, or span no area; give them for all cells"
        )
    # The files of a series share their grid, and so can share this work and its memory.
    own = metres and (tuple(metres[0]), tuple(metres[1]))
    return _plane(nodes.tobytes(), len(nodes), declared, own)


@functools.lru_cache(2)
def _plane(data: bytes, rows: int, declared: Projection | None, metres: tuple | None) -> Plane:
    nodes = np.frombuffer(data).reshape(rows, -1, 2).copy()
    middle = np.unwrap(nodes[rows // 2, :, 0], period=360)
    nodes[..., 0] = middle + (nodes[..., 0] - middle + 180) % 360 - 180
    if declared and (axes := _rectilinear(_projected(declared, nodes))):
        return Plane.metric(*axes, declared)
    if not metres and (axes := _rectilinear(nodes)):
        return Plane.geographic(*axes)
    vectors = _unit_vectors(nodes)
    if (vectors @ _centre(vectors)).min() < np.cos(np.radians(MAX_RADIUS_DEG)):
        grid = _covering(nodes, geographic=True)
        return Plane(grid, None, _interpolation(vectors, grid.points, grid.shape))
    projection = _fitted(nodes, metres)
    projected = _projected(projection, nodes)
    if axes := _rectilinear(projected):
        return Plane.metric(*axes, projection)
    grid = _covering(projected, geographic=False)
    targets = projection.to_earth(grid.points)
    return Plane(grid, projection, _interpolation(vectors, targets, grid.shape))


def _projected(projection: Projection, nodes: Array) -> Array:
    return projection.from_earth(nodes.reshape(-1, 2)).reshape(nodes.shape)


def _unit_vectors(points: Array) -> Array:
    lon, lat = np.radians(np.moveaxis(points, -1, 0))
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)


def _centre(vectors: Array) -> Array:
    total = vectors.sum((0, 1))
    return total / np.linalg.norm(total)


def _rectilinear(nodes: Array) -> tuple[Array, Array] | None:
    """The x of each column and the y of each row, if all nodes lie close to those."""
    x = nodes[..., 0].mean(0)
    y = nodes[..., 1].mean(1)
    fits_x = np.abs(nodes[..., 0] - x) < MAX_SHIFT * np.abs(np.gradient(x))
    fits_y = np.abs(nodes[..., 1].T - y) < MAX_SHIFT * np.abs(np.gradient(y))
    return (x, y) if fits_x.all() and fits_y.all() else None


def _fitted(nodes: Array, metres: tuple | None) -> Projection:
    """Conformal about the centre, with x along the rows; matched to the file's own axes, if any."""
    x, y, z = _centre(_unit_vectors(nodes))
    lon, lat = np.degrees([np.arctan2(y, x), np.arcsin(z)]).round(6).tolist()

    def turned(angle_deg: float, **more: float) -> Projection:
        if abs(lat) > POLAR_DEG:
            sign = 1 if lat > 0 else -1
            kind = {"proj": "stere", "lat_0": 90 * sign, "lon_0": sign * angle_deg}
        else:  # the azimuth must lie strictly between the meridian and the parallel
            azimuth = float(np.clip(round((90 - angle_deg) % 180 - 90, 5), -89.999, 89.999)) or 1e-6
            kind = {"proj": "omerc", "lat_0": lat, "lonc": lon, "alpha": azimuth, "gamma": 0}
        return Projection(pyproj.CRS({**kind, **more, "ellps": "WGS84"}))

    unturned = _projected(turned(0), nodes) @ np.array([1, 1j])
    angle_deg = float(np.angle(np.diff(unturned, axis=1).mean(), deg=True))
    if not metres:
        return turned(angle_deg)
    points = _projected(turned(angle_deg), nodes).reshape(-1, 2)
    own = Grid(metres).points
    scale = float(np.sqrt(own.var(0).sum() / points.var(0).sum()))
    x_0, y_0 = (own.mean(0) - scale * points.mean(0)).tolist()
    return turned(angle_deg, k_0=scale, x_0=x_0, y_0=y_0)


def _covering(nodes: Array, geographic: bool) -> Grid:
    """A regular grid over all nodes, with their usual spacing."""
    bounds = np.column_stack([nodes.min((0, 1)), nodes.max((0, 1))])
    steps = [np.median(np.linalg.norm(np.diff(nodes, axis=axis), axis=-1)) for axis in (1, 0)]
    if geographic:
        bounds[0, 1] = min(bounds[0, 1], bounds[0, 0] + 360 - steps[0])
    counts = np.ptp(bounds, axis=1) / steps
    counts /= max(1, np.sqrt(counts.prod() / (MAX_GROWTH * nodes[..., 0].size)))
    sizes = counts.round().astype(int) + 1
    return Grid(tuple(map(np.linspace, *bounds.T, sizes)), geographic)


def _interpolation(vectors: Array, targets: Array, shape: tuple) -> Callable[[Array], Array]:
    """Bilinear between the cells. A target outside them, or nearer to NaN than to data, is NaN."""
    rows, columns, _ = vectors.shape
    wanted = _unit_vectors(targets)
    nearest = cKDTree(vectors.reshape(-1, 3)).query(wanted)[1]
    row, column = np.divmod(nearest, columns)
    # One Gauss-Newton step from the nearest node gives the fractional column and row.
    jacobian = np.stack([np.gradient(vectors, axis=axis)[row, column] for axis in (1, 0)], -1)
    step = np.linalg.pinv(jacobian) @ (wanted - vectors[row, column])[..., None]
    index = np.column_stack([column, row]) + step[..., 0]
    cells, weights = Grid((np.arange(columns), np.arange(rows))).corners(index)
    outside = (index < -0.5) | (index > (columns - 0.5, rows - 0.5)) | (np.abs(step[..., 0]) > 1)
    weights[outside.any(1)] = 0
    starts = np.arange(0, cells.size + 1, cells.shape[1])
    matrix = sparse.csr_matrix(
        (weights.ravel(), cells.ravel(), starts), (len(cells), rows * columns)
    )

    def regrid(values: Array) -> Array:
        flat = values.reshape(-1, rows * columns).T
        weight = matrix @ np.isfinite(flat)
        mean = matrix @ np.nan_to_num(flat) / np.where(weight >= 0.5, weight, np.nan)
        return mean.T.reshape(*values.shape[:-2], *shape)

    return regrid
