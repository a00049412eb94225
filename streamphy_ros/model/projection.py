"""The map projection of a grid whose axes are metres."""

import functools
from dataclasses import dataclass

import numpy as np
import pyproj

from ..core.arrays import Array

WGS84 = pyproj.CRS.from_epsg(4326)
ELLIPSOID = pyproj.Geod(ellps="WGS84")


def are_degrees(points: Array) -> bool:
    """Whether most points (N, D) are small enough to be a longitude and a latitude."""
    excess = np.max(np.abs(points[:, :2]) - (360, 90), axis=1)
    return bool(np.sum(excess <= 0) >= np.sum(excess > 0))


@dataclass(frozen=True)
class Projection:
    """Converts points (N, D) between longitude and latitude and x and y. Heights pass through."""

    crs: pyproj.CRS

    @functools.cached_property
    def _transformer(self) -> pyproj.Transformer:
        return pyproj.Transformer.from_crs(WGS84, self.crs, always_xy=True)

    def from_earth(self, points: Array) -> Array:
        return self._transform(points, "FORWARD")

    def to_earth(self, points: Array) -> Array:
        return self._transform(points, "INVERSE")

    def _transform(self, points: Array, direction: str) -> Array:
        x, y = points[:, :2].T.tolist()
        flat = np.column_stack(self._transformer.transform(x, y, direction=direction))
        return np.column_stack([np.where(np.isfinite(flat), flat, np.nan), points[:, 2:]])

    def distortion(self, points: Array) -> Array:
        """The step x + iy that one metre eastwards makes at each point: its turn and its scale."""
        lon, lat = self.to_earth(points[:, :2]).T.tolist()
        lon, lat, _ = ELLIPSOID.fwd(lon, lat, [90.0] * len(lon), [1.0] * len(lon))
        return (self.from_earth(np.column_stack([lon, lat])) - points[:, :2]) @ np.array([1, 1j])

    def along_axes(self, vectors: Array, points: Array) -> Array:
        """Vectors (N, 2) east and north at these points, turned to x and y."""
        turn = np.exp(1j * np.angle(self.distortion(points)))
        turned = turn * (vectors[:, 0] + 1j * vectors[:, 1])
        return np.column_stack([turned.real, turned.imag])
