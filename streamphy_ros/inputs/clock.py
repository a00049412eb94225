"""Turn messages' stamps into one mission clock, whatever each device thinks the time is."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ..model.folder import CALENDAR_FROM_S

TOLERANCE_S = 60.0  # how far ahead of its arrival a stamp may be without question
SAME_CLOCK_S = 2.0
IMPLAUSIBLE_GAP_S = 40 * 86400.0


@dataclass
class Device:
    offset: float | None = None
    last: float = 0.0
    held: tuple[float, Any] | None = None
    on_time: bool = False


@dataclass
class Clock:
    rejected: Counter[str]
    warnings: dict[str, str]
    leap: float = 0.0  # what the receiver's clock has gained by being set
    arrival: float | None = None
    newest: float | None = None
    newest_arrival: float = 0.0
    longest_gap: float = 0.0
    devices: dict[str, Device] = field(default_factory=dict)

    def tick(self, arrival: float) -> None:
        """Follow the receiver's clock. When it leaps between 1970 and today, the mission goes on."""
        if self.arrival is not None and self.newest is not None:
            jump = arrival - self.arrival
            if abs(jump) > CALENDAR_FROM_S:
                if abs(self.newest + self.leap - self.arrival) < CALENDAR_FROM_S:
                    self.leap += jump
                self.newest_arrival += jump
                self.devices.clear()
        self.arrival = arrival

    def admit(self, name: str, stamp: float, item: Any) -> list[tuple[float, Any]]:
        """Items that may now be used, with their times. One far ahead waits for a second."""
        assert self.arrival is not None
        device = self.devices.setdefault(name, Device())
        if not abs(stamp) < 1e11:
            self.rejected["bad_time"] += 1
            return []
        time = self._aligned(name, device, stamp, self.arrival) - self.leap
        ready, future = [(time, item)], time + self.leap > self.arrival + TOLERANCE_S
        held, device.held = device.held, None
        if self._jumps(time, future):
            if held is None or abs(time - held[0]) > 2 * (held[0] - (self.newest or 0)):
                self.rejected["future_stamp"] += held is not None
                device.held = (time, item)
                return []
            ready.insert(0, held)
            if future and any(
                other.on_time for other in self.devices.values() if other is not device
            ):
                device.offset = self.arrival - stamp
                self.warnings[f"{name} clock"] = (
                    f"{name} has a clock that is ahead; using an offset"
                )
                ready = [(t + self.arrival - self.leap - time, thing) for t, thing in ready]
        elif held:
            self.rejected["future_stamp"] += 1
        time = ready[-1][0]
        device.on_time = abs(time + self.leap - self.arrival) < SAME_CLOCK_S
        if self.newest is None or time > self.newest:
            self.longest_gap = max(self.longest_gap, time - (self.newest or time))
            self.newest, self.newest_arrival = time, self.arrival
        return ready

    def _aligned(self, name: str, device: Device, stamp: float, arrival: float) -> float:
        if stamp == 0 and arrival > TOLERANCE_S:
            self.warnings[f"{name} stamps"] = f"{name} has no stamps; using arrival time"
            return arrival
        uptime = stamp < CALENDAR_FROM_S < arrival
        if uptime and (device.offset is None or stamp < min(device.last / 2, device.last - 30)):
            # Topics from one device share its clock, and so must share an offset.
            offsets = [d.offset for d in self.devices.values() if d.offset is not None]
            near = [known for known in offsets if abs(stamp + known - arrival) < SAME_CLOCK_S]
            device.offset = near[0] if near else arrival - stamp
            self.warnings[f"{name} stamps"] = f"{name} counts from boot; using an offset"
        elif not uptime and stamp < arrival + TOLERANCE_S:
            device.offset = None
        device.last = stamp
        return stamp + (device.offset or 0.0)

    def _jumps(self, time: float, future: bool) -> bool:
        """Whether a time is further ahead than the wait for it explains."""
        if self.newest is None or self.arrival is None:
            return time + self.leap > (self.arrival or 0) + IMPLAUSIBLE_GAP_S > CALENDAR_FROM_S
        unexplained = time - self.newest - (self.arrival - self.newest_arrival)
        least = TOLERANCE_S if future else IMPLAUSIBLE_GAP_S
        return unexplained > max(least, 20 * self.longest_gap)
