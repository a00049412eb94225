"""What a sheet's rows say of the vehicle: its height or depth, its attitude, and the wind."""

import numpy as np
from scipy.spatial.transform import Rotation

from ...core import units
from ...core.config import Source
from ...inputs import directions, messages
from ...inputs.pose_buffer import Poses
from ..track import ATTITUDE, DEPTH, HEIGHT, POSITION, WIND, attitudes, is_onboard, vectors
from .cells import Cells, finite
from .positions import E7

MAX_HEIGHT_M = 5000  # beside 1e-7 degrees, larger heights are millimetres, as MAVLink's are


def quantities(cells: Cells, position: Poses | None, source: Source) -> dict[str, Poses]:
    """What a sheet's rows hold, of what the source needs."""
    found = {POSITION: position} if position else {}
    roles = cells.roles
    if "depth" in roles:  # it wins, since z may be any way up
        in_decibars = cells.stated_units(roles["depth"]).lower() in ("dbar", "decibar")
        found[DEPTH] = vectors(-cells.quantity("depth", "dbar" if in_decibars else "m"))
    elif "z" in roles:
        usual = "mm" if _in_millimetres(cells) else ""
        found[HEIGHT] = vectors(cells.quantity("z", "m", usual))
    if "heading" in roles:
        found[ATTITUDE] = _attitudes(cells)
    if "wind speed" in roles:
        speed = cells.quantity("wind speed", "m/s")
        direction = cells.quantity("wind direction", "deg")
        found[WIND] = vectors(*messages.from_bearing(speed, direction, is_onboard(source)))
    elif "wind x" in roles:
        found[WIND] = vectors(cells.quantity("wind x", "m/s"), cells.quantity("wind y", "m/s"))
    return found


def _in_millimetres(cells: Cells) -> bool:
    if E7 not in cells.taken.get("lat", ""):
        return False
    return bool(np.any(np.abs(finite(cells.numbers(cells.roles["z"]))) > MAX_HEIGHT_M))


def _attitudes(cells: Cells) -> Poses:
    name = cells.roles["heading"]
    heading = cells.measured(name)
    stated = cells.stated_units(name)
    usual = (
        stated if units.is_angle(stated) else directions.usual_units(name, np.append(heading, 0))
    )
    angles = np.zeros((len(cells), 3))
    for axis, role in enumerate(("heading", "pitch", "roll")):
        if role in cells.roles:
            angles[:, axis] = cells.quantity(role, "deg", usual)
    # From north-east-down and forward-right-down, to east-north-up and forward-left-up.
    turned = np.nan_to_num(angles) * (-1, -1, 1) + (90, 0, 0)
    orientations = Rotation.from_euler("ZYX", turned, degrees=True).as_quat()
    orientations[np.isnan(angles[:, 0])] = np.nan
    return attitudes(orientations)
