"""`forecast_node`: rollouts on `forecast/...`, in a process of its own, behind the live field.

With TempO it starts from `field/ensemble`. Without, it has no ensemble to start from, so it takes
the same readings as `field_node` and publishes that estimator's own prediction.
"""

import os
import time

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from sensor_msgs.msg import Image

from ..errors import StreamphyError
from ..forecaster import Forecaster
from ..grid import Grid
from ..inputs import messages
from ..inputs.placing import Placer
from ..mission import load_model
from ..results import Forecast
from . import convert
from .base import StreamphyNode, latched, run
from .display import displays
from .listener import Listener

PERIOD_S = 1.0
DUTY = 0.3  # of a core, at most


class ForecastNode(StreamphyNode):
    def __init__(self) -> None:
        super().__init__("forecast_node")
        model = load_model(self.config)
        self.forecaster = self.listener = None
        self.start: Image | None = None
        if model and model.manifest.tempo and model.manifest.tempo.used:
            self.forecaster, placer = (
                Forecaster(model, self.config.backend),
                Placer(self.config, model),
            )
            self.create_subscription(Image, "field/ensemble", self._on_ensemble, latched())
        else:
            self.listener = Listener(self)
            placer = self.listener.mission.placer
            self.get_logger().info(
                "no TempO for this field, so forecasts are the filter's own prediction"
            )
        names = [variable.name for variable in placer.variables]
        self.displays = displays(self, "forecast", names, placer.site, model, self.config.horizon)
        self.last = displays(self, "forecast/last", names, placer.site, model)
        self.diagnostics_out = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self.changed, self.due, self.took_ms = False, 0.0, 0.0
        self.every(1.0, self._publish_diagnostics)

    def _on_ensemble(self, image: Image) -> None:
        self.start, self.changed = image, True
        self.wake()

    def work(self) -> float:
        if self.listener:
            time.sleep(0.2)
            rows, _ = self.listener.collect()
            self.listener.mission.absorb(rows, self.now())
            self.changed |= len(rows) > 0 and self.listener.mission.estimator.time is not None
        if self.changed and (began := time.monotonic()) >= self.due:
            self.changed = False
            self._publish(self._forecast())
            self.took_ms, self.failure = 1000 * (time.monotonic() - began), ""
            self.due = began + max(PERIOD_S, self.took_ms / 1000 / DUTY)
        return self.due - time.monotonic() if self.changed else PERIOD_S

    def _forecast(self) -> Forecast:
        horizon = self.config.horizon
        if self.listener:
            mission = self.listener.mission
            ahead = mission.estimator.forecast(
                horizon, None if mission.model else self.config.forecast_step_s
            )
            return Forecast(
                ahead.mean,
                ahead.std,
                ahead.axes,
                ahead.times + mission.intake.clock.leap,
                ahead.method,
            )
        assert self.forecaster is not None and (image := self.start) is not None
        model = self.forecaster.model
        shape = (2, len(model.manifest.variables), *model.grid.shape)
        if (
            image.width != shape[-1]
            or not len(image.data)
            or len(image.data) % (4 * np.prod(shape))
        ):
            raise StreamphyError(
                "field/ensemble is not on this model's grid; give both nodes one model"
            )
        frames = np.moveaxis(
            np.frombuffer(image.data, "<f4").reshape(-1, *shape)[..., ::-1, :], 2, -1
        )
        mean, std = self.forecaster.forecast(frames, horizon)
        times = messages.stamp(image) + model.manifest.step_s * np.arange(1, horizon + 1)
        return Forecast(mean, std, model.grid.axes, times, "tempo")

    def _publish(self, ahead: Forecast) -> None:
        grid = Grid(ahead.axes)
        mean, std = (
            part.reshape(len(ahead.times), *grid.shape, -1) for part in (ahead.mean, ahead.std)
        )
        heads = [convert.header(when, self.config.frame_id) for when in ahead.times]
        for index, (display, last) in enumerate(zip(self.displays, self.last, strict=True)):
            for each in (display, last):
                each.place(grid, float(np.median(grid.axes[-1])))
            for step, head in enumerate(heads):
                display.publish(head, mean[step, ..., index], std[step, ..., index])
            last.publish(heads[-1], mean[-1, ..., index], std[-1, ..., index])
        if self.config.threshold is not None:
            chance = ahead.exceedance(self.config.threshold).reshape(mean.shape[1:])
            self.displays[0].publish_exceedance(heads[-1], chance[..., 0])

    def _publish_diagnostics(self) -> None:
        method = "tempo" if self.forecaster else "filter"
        status = DiagnosticStatus(
            level=DiagnosticStatus.ERROR if self.failure else DiagnosticStatus.OK,
            name=self.get_fully_qualified_name(),
            hardware_id="streamphy",
            message=self.failure
            or f"forecasting with {'TempO' if self.forecaster else 'the filter'}",
            values=[
                KeyValue(key="method", value=method),
                KeyValue(key="rollout_ms", value=f"{self.took_ms:.1f}"),
            ],
        )
        self.diagnostics_out.publish(
            DiagnosticArray(header=convert.header(self.now(), ""), status=[status])
        )


def main() -> int:
    os.nice(10)
    return run(ForecastNode)
