"""Keep a node's state on disk, and resume from it. Writing happens on a thread of its own."""

import os
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.errors import StreamphyError
from ..core.readings import POSITION, X, Y, Z
from . import checkpoint
from .session import MappingSession

MAX_AGE_WITHOUT_ORIGIN_S = 900.0  # a later start may well be somewhere else
OTHER_SITE_M = 2000.0  # beyond the mapped area, plus that area's own size


def folder(node_name: str) -> Path:
    home = Path(os.environ.get("ROS_HOME", "~/.ros")).expanduser()
    return home / "streamphy" / node_name.strip("/").replace("/", ".")


class Autosaver:
    """Saves a session periodically. `problem` says why a state was not saved or not used."""

    def __init__(self, session: MappingSession, node_name: str, simulated: bool) -> None:
        self.session = session
        self.problem = ""
        config = session.config
        self.automatic = config.state_file == "auto"
        self.unconfirmed = False  # resumed, with no reading yet to show that the site is the same
        self.path: Path | None = None
        if config.state_file not in ("auto", "none"):
            self.path = Path(config.state_file).expanduser()
        # With no sensors and no origin named, nothing says that two runs are of the same site.
        if self.automatic and (config.sources or config.origin) and not simulated:
            self.path = folder(node_name) / "state.npz"
        self._saved_at_s = time.monotonic()
        self._saved_count = 0
        self._writer: threading.Thread | None = None

    def resume(self, now_s: float) -> bool:
        if self.path is None or not self.path.exists():
            return False
        try:
            saved = checkpoint.read(self.path)
            if self.automatic and self._may_be_from_elsewhere(saved, now_s):
                raise StreamphyError(
                    "it is old, and has no origin to show that the site is the same"
                )
            self.session.restore(saved)
        except StreamphyError as error:
            self.set_aside(str(error))
            return False
        self.unconfirmed = bool(saved["origin"]) and not self.session.config.origin
        return True

    def _may_be_from_elsewhere(self, saved: dict[str, Any], now_s: float) -> bool:
        if saved.get("origin") or self.session.map_frame.on_earth:
            return False
        return abs(now_s - (saved.get("heard") or 0)) > MAX_AGE_WITHOUT_ORIGIN_S

    def set_aside(self, reason: str) -> None:
        self._wait()
        if self.path and self.path.exists():
            try:
                kept = checkpoint.set_aside(self.path)
                self.problem = f"saved state not used ({reason}); kept as {kept}"
            except OSError as error:
                self.problem = f"saved state not used ({reason}), and saving is off: {error}"
                self.path = None

    def confirm_site(self, rows: Array) -> Array:
        """After a resume, start afresh if the first readings come from far away."""
        if self.unconfirmed and len(rows):
            self.unconfirmed = False
            if self._are_elsewhere(rows):
                self.set_aside("the vehicles are at another site")
                self.session.estimator.reset()
                self._reanchor(rows)
        return rows

    def _are_elsewhere(self, rows: Array) -> bool:
        box = self.session.estimator.grid.bounds[:2]
        size = np.ptp(box, axis=1).max()
        from_centre = np.abs(rows[:, X : Y + 1] - box.mean(1)).max(1).min()
        return from_centre > OTHER_SITE_M + 1.5 * size

    def _reanchor(self, rows: Array) -> None:
        """Move the map frame's origin to the first of these rows, and the rows into that frame."""
        map_frame = self.session.map_frame
        geodetic = map_frame.to_earth(map_frame.to_map(rows[:, POSITION]))
        map_frame.origin = None
        rows[:, POSITION] = map_frame.to_domain(map_frame.from_earth(geodetic))
        rows[:, X + self.session.georeferencer.dims : Z + 1] = 0

    def save(self, final: bool = False) -> None:
        """Start a save if one is due. A final one is always due, and is waited for."""
        session = self.session
        due = final or time.monotonic() > self._saved_at_s + session.config.save_period_s
        if final:
            self._wait()
        busy = self._writer is not None and self._writer.is_alive()
        changed = session.accepted != self._saved_count
        if self.path and due and changed and session.heard_s and not busy:
            self._saved_at_s = time.monotonic()
            self._saved_count = session.accepted
            self._writer = threading.Thread(
                target=self._write, args=(self.path, session.snapshot())
            )
            self._writer.start()
            if final:
                self._wait()

    def _wait(self) -> None:
        if self._writer:
            self._writer.join()

    def _write(self, path: Path, content: dict[str, Any]) -> None:
        try:
            checkpoint.write(path, content)
            if self.problem.startswith("cannot save"):
                self.problem = ""
        except StreamphyError as error:
            self.problem = f"cannot save the state: {error}"
            self._saved_count = -1  # so that it is tried again
