"""The map frame of a model whose domain is a map projection, with heights above sea level."""

import numpy as np

from ..core.arrays import Array
from ..core.config import Config, Placement
from ..model.projection import Projection
from .frames import MapFrame


class ProjectedFrame(MapFrame):
    """The projection's own x and y; or, with an `origin`, metres east and north at that point.

    A `placement` moves the model in this frame, and never on the Earth.
    """

    def __init__(self, config: Config, domain: Projection) -> None:
        if config.origin and config.placement == Placement():
            config = config.model_copy(update={"placement": _about(domain, *config.origin[:2])})
        super().__init__(config)
        self.domain = domain
        self.zero_m = self.origin[2] if self.origin else 0.0

    @property
    def on_earth(self) -> bool:
        return True

    def from_earth(self, positions: Array) -> Array:
        return self.to_map(self.domain.from_earth(positions))

    def to_earth(self, positions: Array) -> Array:
        return self.domain.to_earth(self.to_domain(positions))

    def to_domain(self, positions: Array) -> Array:
        flat = super().to_domain(positions[:, :2])
        return np.column_stack([flat, positions[:, 2:] + self.zero_m])

    def to_map(self, positions: Array) -> Array:
        flat = super().to_map(positions[:, :2])
        return np.column_stack([flat, positions[:, 2:] - self.zero_m])


def _about(domain: Projection, lat: float, lon: float) -> Placement:
    """Undoes the projection's shift, turn and scale at one point."""
    zero = domain.from_earth(np.array([[lon, lat]]))
    factor = 1 / domain.distortion(zero)[0]
    offset = -factor * complex(*zero[0])
    angle_deg = np.angle(factor, deg=True)
    return Placement.parse(
        {"offset": (offset.real, offset.imag), "rotation_deg": angle_deg, "scale": abs(factor)},
        "`origin` lies outside the model's projection",
    )
