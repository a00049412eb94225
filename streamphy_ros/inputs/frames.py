"""Coordinates: the Earth, the map frame (east, north, up), and the estimator's own domain.

Heights are above sea level, less the origin's. With a geographic model, the map frame's x and y
are longitude and latitude themselves.
"""

import functools
from collections.abc import Sequence

import numpy as np
import pyproj

from ..core.arrays import Array
from ..core.config import Config

WGS84 = pyproj.Geod(ellps="WGS84")
PX4_SPHERE = pyproj.Geod(a=6_371_000, f=0)  # PX4 projects its local frame from this
NEARBY_M = 10_000


def valid_fixes(lon: Array | float, lat: Array | float) -> Array:
    """Receivers report (0, 0) before their first fix."""
    return (np.abs(lat) <= 90) & (np.abs(lon) <= 360) & ((lat != 0) | (lon != 0))


def shifted(positions: Array, enu: Array, earth: pyproj.Geod = WGS84) -> Array:
    """Move geodetic positions (N, 3), longitude first, by metres east, north and up."""
    azimuth = np.degrees(np.arctan2(enu[:, 0], enu[:, 1]))
    distance = np.hypot(enu[:, 0], enu[:, 1])
    lon, lat = positions[:, :2].T.tolist()
    lon, lat, _ = earth.fwd(lon, lat, azimuth.tolist(), distance.tolist())
    return np.column_stack([lon, lat, positions[:, 2] + enu[:, 2]])


def displacement(start: Array, end: Array) -> Array:
    """Metres east and north (N, 2) between geodetic positions."""
    azimuth, _, distance = WGS84.inv(*start[:, :2].T.tolist(), *end[:, :2].T.tolist())
    angle = np.radians(azimuth)
    return np.column_stack([distance * np.sin(angle), distance * np.cos(angle)])


def _projected_nearby(lon: Array, lat: Array, lat_0: float, lon_0: float) -> tuple[Array, ...]:
    """The azimuthal equidistant x and y in closed form, and whether each is within NEARBY_M.

    There, this agrees with PROJ's geodesics to 0.1 mm, in a tenth of their time.
    """

    def meridian_plane(degrees: Array | float) -> tuple[Array, Array]:
        sine = np.sin(np.radians(degrees))
        normal = WGS84.a / np.sqrt(1 - WGS84.es * sine**2)
        return normal * np.cos(np.radians(degrees)), normal * (1 - WGS84.es) * sine

    radius, axial = meridian_plane(lat)
    radius_0, axial_0 = meridian_plane(lat_0)
    turn = np.radians(lon - lon_0)
    outward = radius * np.cos(turn) - radius_0
    axial -= axial_0
    east = radius * np.sin(turn)
    north = axial * np.cos(np.radians(lat_0)) - outward * np.sin(np.radians(lat_0))
    squared_chord = east**2 + outward**2 + axial**2
    arc = 1 + squared_chord / (6 * WGS84.a**2)  # over its shadow on the tangent plane
    return east * arc, north * arc, squared_chord < NEARBY_M**2


def with_height(point: Sequence[float]) -> list[float]:
    """A configured point, whose third coordinate is 0 if it was left out."""
    return [*point, 0.0][:3]


@functools.lru_cache(16)
def from_ecef(x: float, y: float, z: float) -> tuple[float, float, float]:
    """Longitude, latitude and ellipsoid height of Earth-centred metres."""
    return pyproj.Transformer.from_crs(4978, 4979, always_xy=True).transform(x, y, z)


class MapFrame:
    """The frame that the map is published in, and conversions to the Earth and the domain."""

    def __init__(self, config: Config, geographic: bool = False) -> None:
        self.geographic = geographic
        self.placement = config.placement
        self.origin: tuple[float, float, float] | None = None  # lat, lon, height
        self.projection: pyproj.Proj | None = None
        angle = np.radians(self.placement.rotation_deg)
        self.rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        if config.origin:
            self.anchor(*with_height(config.origin))

    def anchor(self, lat: float, lon: float, height: float) -> None:
        self.origin = (lat, lon, height)
        if not self.geographic:
            self.projection = pyproj.Proj(proj="aeqd", lat_0=lat, lon_0=lon, ellps="WGS84")

    @property
    def on_earth(self) -> bool:
        return self.geographic or self.origin is not None

    def from_earth(self, positions: Array) -> Array:
        """Geodetic (N, 3), longitude first, to the map frame. The first one anchors the frame."""
        if self.geographic or not len(positions):
            return positions
        if self.origin is None:
            lon, lat, height = positions[0].tolist()
            self.anchor(round(lat, 4), round(lon, 4), float(np.nan_to_num(height).round()))
        assert self.projection is not None and self.origin is not None
        lon, lat, height = positions.T
        x, y, near = _projected_nearby(lon, lat, *self.origin[:2])
        if not near.all():
            x[~near], y[~near] = self.projection(lon[~near].tolist(), lat[~near].tolist())
        return np.column_stack([x, y, height - self.origin[2]])

    def to_earth(self, positions: Array) -> Array:
        if self.projection is None or self.origin is None:
            return positions
        lon, lat = self.projection(positions[:, 0].tolist(), positions[:, 1].tolist(), inverse=True)
        return np.column_stack([lon, lat, positions[:, 2:] + self.origin[2]])

    def to_domain(self, positions: Array) -> Array:
        flat = (positions[:, :2] - self.placement.offset) @ self.rotation
        return np.column_stack([flat, positions[:, 2:]]) / self.placement.scale

    def to_map(self, positions: Array) -> Array:
        positions = positions * self.placement.scale
        flat = positions[:, :2] @ self.rotation.T + self.placement.offset
        return np.column_stack([flat, positions[:, 2:]])
