"""An estimator and its live inputs, set up from a configuration."""

import hashlib
from collections import Counter
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.config import Config
from ..core.errors import StreamphyError
from ..core.readings import POSITION, SOURCE, TIME_US
from ..estimation.from_config import load_model, make_estimator
from ..inputs.georeference import Georeferencer
from ..inputs.message_sync import MessageSynchronizer

MAX_VEHICLES = 64  # that get markers and advice
TRAIL_LENGTH = 300  # positions of each vehicle


class MappingSession:
    """What a node runs, without ROS: messages go to `synchronizer`, and its rows to `absorb`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.model = load_model(config)
        self.georeferencer = Georeferencer(config, self.model)
        self.synchronizer = MessageSynchronizer(config, self.georeferencer)
        self.map_frame = self.georeferencer.map_frame
        self.variables = self.georeferencer.variables
        nonnegative = [variable.nonnegative for variable in self.variables]
        self.estimator = make_estimator(config, self.model, nonnegative, self.georeferencer.dims)
        self.trails: dict[str, Array] = {}  # recent positions (N, 3) of each vehicle, in the domain
        self.accepted = 0  # readings that the estimator has accepted
        self.heard_s: float | None = None  # the receiver's time at the newest reading

    def reset(self) -> None:
        self.synchronizer.reset()
        self.estimator.reset()
        self.trails = {}
        self.heard_s = None

    def absorb(self, rows: Array, now_s: float) -> None:
        before_s = self.estimator.time
        rows = self.estimator.add(rows)
        self.accepted += len(rows)
        if self.estimator.time != before_s:
            self.heard_s = now_s
        self._extend_trails(rows)

    def _extend_trails(self, rows: Array) -> None:
        rows = rows[np.argsort(rows[:, TIME_US], kind="stable")]
        for source in np.unique(rows[:, SOURCE])[:MAX_VEHICLES]:
            name = self.georeferencer.vehicles.get(int(source), "")
            if name in self.trails or len(self.trails) < MAX_VEHICLES:
                new = rows[rows[:, SOURCE] == source, POSITION]
                old = self.trails.get(name, new[:0])
                self.trails[name] = np.concatenate([old, new[-TRAIL_LENGTH:]])[-TRAIL_LENGTH:]

    @property
    def rejected(self) -> Counter[str]:
        return self.synchronizer.rejected + self.estimator.rejected

    def advice(self) -> dict[str, Array]:
        """Each vehicle's next goal in the map frame. Configured lengths are in that frame too."""
        plan = self.config.advice
        map_frame = self.map_frame
        dims = self.georeferencer.dims
        scale = map_frame.placement.scale
        bounds = self.estimator.grid.bounds
        starts = np.array([trail[-1, :dims] for trail in self.trails.values()])
        reach = plan.reach / scale if plan.reach else np.ptp(bounds[:2], axis=1).max() / 6
        heights = None
        if plan.heights:
            low, high = map_frame.to_domain(np.outer(plan.heights, (0, 0, 1)))[:, 2]
            heights = (low, high)
        goals = self.estimator.suggest(
            starts,
            reach,
            speed=plan.speed / scale if plan.speed else None,
            objective=plan.objective,
            threshold=self.config.threshold,
            fence=map_frame.to_domain(np.array(plan.fence)) if plan.fence else None,
            heights=heights,
        )
        return dict(zip(self.trails, map_frame.to_map(goals), strict=True))

    def identity(self) -> dict[str, Any]:
        """What a saved state has to share with this session."""
        geometry = self.config.model_dump(
            mode="json", include={"origin", "placement", "bounds", "frame_id", "geoid_offset_m"}
        )
        variables = [[v.name, v.nonnegative] for v in self.variables]
        units = [v.units for v in self.config.variables]
        return {
            "site": [geometry, self.georeferencer.dims],
            "variables": [variables, units],
            "model": self._model_checksum(),
        }

    def _model_checksum(self) -> str | None:
        if self.model is None:
            return None
        state_space = self.model.state_space
        data = state_space.dynamics.tobytes() + state_space.network_process.tobytes()
        return hashlib.sha256(data).hexdigest()

    def snapshot(self, reorderable: bool = True) -> dict[str, Any]:
        """Everything to save; see `Estimator.snapshot`."""
        return {
            "identity": self.identity(),
            "origin": self.map_frame.origin,
            "units": [v.units for v in self.variables],
            **self.estimator.snapshot(reorderable),
            "heard": self.heard_s,
            "leap": self.synchronizer.clock.leap_s,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """Take a saved state whole, or raise and stay empty."""
        try:
            for part, value in self.identity().items():
                if saved["identity"][part] != value:
                    raise StreamphyError(f"it was saved with another {part}")
            self.estimator.restore(saved)
            self.estimator.field()  # a damaged state fails here
            self.heard_s = saved["heard"]
            self.synchronizer.clock.resume(self.estimator.time, self.heard_s, saved["leap"])
            origin = saved["origin"]
            units = saved["units"]
        except Exception as error:
            self.reset()
            reason = str(error) if isinstance(error, StreamphyError) else "it is damaged"
            raise StreamphyError(reason) from error
        if origin:
            self.map_frame.anchor(*origin)
        for variable, unit in zip(self.variables, units, strict=True):
            variable.units = unit
