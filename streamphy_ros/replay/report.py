"""`report.html`: one offline file. Users' text reaches it only escaped, or as inert JSON."""

import base64
import html
import json
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.grid import Grid
from ..core.readings import CHANNEL, SOURCE, TIME_US, X, Y
from ..core.times import CALENDAR_FROM_S
from ..datasets.recording import Recording
from ..inputs.projected_frame import ProjectedFrame
from ..outputs import rendering
from .maps import Maps, shown_frames

HERE = Path(__file__).parent
MAX_SIDE = 128
MAX_LEVELS = 12
MAX_TRACK_POINTS = 4000
PROTOCOLS = {
    "ahead": "Readings predicted before they were used",
    "left_out": "Whole transects or vehicles left out",
    "truth": "The whole grid against the truth",
}


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        texts = (
            f"{cell:.3g}" if isinstance(cell, float) else "–" if cell is None else str(cell)
            for cell in cells
        )
        return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


def _paragraphs(lines: Iterable[str], kind: str = "") -> str:
    return "".join(f'<p class="{kind}">{html.escape(line)}</p>' for line in lines)


def _scores(name: str, scores: dict[str, Any]) -> str:
    parts = []
    for protocol, title in PROTOCOLS.items():
        if result := scores.get(protocol):
            rows = [
                [
                    method.replace("_", " "),
                    s["rmse"],
                    "{:.3g} to {:.3g}".format(*s["rmse_interval"]),
                    s["vrmse_pooled"],
                    s["vrmse_per_frame"],
                    s["crps"],
                    f"{s['coverage']:.1%}",
                ]
                for method, s in result["methods"].items()
            ]
            header = [
                "Method",
                "RMSE",
                "95% interval",
                "VRMSE, pooled",
                "VRMSE, per frame",
                "CRPS",
                "Within 2 error bars",
            ]
            parts += [
                f"<h3>{html.escape(name)}: {title.lower()}</h3>",
                _paragraphs([result["method"]], "note"),
                _table(header, rows),
            ]
    return "".join(parts)


def _duration(seconds: float) -> str:
    size, unit = next(
        (u for u in [(86400, "days"), (3600, "h"), (60, "min")] if seconds >= 2 * u[0]), (1, "s")
    )
    return f"{seconds / size:.3g} {unit}"


def _label(time: float) -> str:
    if abs(time) < CALENDAR_FROM_S:
        return f"{time:.6g} s"
    return f"{datetime(1970, 1, 1) + timedelta(seconds=round(time)):%Y-%m-%d %H:%M:%S} UTC"


def _pictures(
    maps: Maps, recording: Recording, channel: int, threshold: float | None
) -> dict[str, Any]:
    """Every panel's frames as bytes, indexed [frame, level, y, x]; 0 is transparent."""
    grid = maps.grid
    variable = recording.georeferencer.variables[channel]
    shown = shown_frames(len(maps.times_s))
    plane = Grid(grid.axes[:2])
    even = Grid.regular(plane.bounds, [min(side, MAX_SIDE) for side in plane.shape])
    heights = grid.axes[2] if len(grid.axes) == 3 else np.zeros(1)
    kept = np.unique(np.linspace(0, len(heights) - 1, MAX_LEVELS).round().astype(int))

    def panel(
        title: str, frames: Array, span: tuple[float, float], palette: str = "value", **more: object
    ) -> dict[str, Any]:
        stack = frames[..., channel].reshape(len(frames), len(heights), *plane.shape)[:, kept]
        stack = np.moveaxis(
            plane.resample(np.moveaxis(stack, (0, 1), (2, 3)), even), (2, 3), (0, 1)
        )
        data = base64.b64encode(
            rendering.levels(stack, span, 1, 255).astype("u1").tobytes()
        ).decode()
        return {
            "title": title,
            "data": data,
            "span": span,
            "palette": palette,
            "units": variable.units,
            **more,
        }

    rows = recording.rows[recording.rows[:, CHANNEL] == channel]
    known = (
        maps.mean[len(maps.mean) // 4 :, ..., channel]
        if maps.truth is None
        else maps.truth[..., channel]
    )
    span = rendering.round_span(*np.nanquantile(known, [0.001, 0.999]))
    # Unexplored corners can have vast error bars, which would leave the rest black.
    usual, most = np.nanquantile(maps.std[len(maps.std) // 2 :, ..., channel], [0.6, 0.99])
    doubt = rendering.round_span(0, min(most, max(2 * usual, (span[1] - span[0]) / 4)))
    panels = [
        panel("Estimate", np.where(maps.explored, maps.mean, np.nan)[shown], span),
        panel("Uncertainty (one standard deviation)", maps.std[shown], doubt, "doubt"),
    ]
    if maps.truth is not None:
        panels.append(panel("Truth", maps.truth[shown], span))
    if np.isfinite(maps.forecast).any():
        title = f"Forecast from {_duration(maps.forecast_lead_s)} earlier ({maps.forecast_method})"
        panels.append(panel(title, maps.forecast[shown], span))
    if maps.background.any():
        above = maps.mean[shown] - maps.background[shown].reshape(
            len(shown), *[1] * len(grid.axes), -1
        )
        panels.append(
            panel(
                "Enhancement above the background",
                above,
                rendering.round_span(
                    *np.nanquantile(above[len(above) // 4 :, ..., channel], [0.001, 0.999])
                ),
            )
        )
    if threshold is not None:
        for when, chance in [
            ("now", maps.exceedance),
            ("within the forecast", maps.exceedance_ahead),
        ]:
            panels.append(
                panel(
                    f"Probability above {threshold:g} {when}",
                    chance[shown],
                    (0, 1),
                    "doubt",
                    units="",
                )
            )
    panels.append(panel("Whole survey", maps.survey[None], span, still=True))
    marks = []
    for frame in maps.mean[shown, ..., channel] if threshold is not None else []:
        planes = frame.reshape(len(heights), *plane.shape)[kept]
        marks.append(
            [
                {
                    "contour": rendering.contour(plane, p, threshold or 0)
                    .round(5)
                    .reshape(-1, 4)
                    .tolist(),
                    "peak": plane.points[np.nan_to_num(p, nan=-np.inf).argmax()].tolist(),
                }
                for p in planes
            ]
        )
    rows = rows[:: 1 + len(rows) // MAX_TRACK_POINTS]
    vehicle = np.unique(rows[:, SOURCE], return_inverse=True)[1]
    map_frame = recording.georeferencer.map_frame
    absolute = grid.geographic or isinstance(map_frame, ProjectedFrame)
    offset = map_frame.origin[2] if map_frame.origin and not absolute else 0
    typical = np.median(rows[:, Y + 1])
    return {
        "name": variable.name,
        "shape": even.shape,
        "bounds": plane.bounds.tolist(),
        "stretch": float(np.cos(np.radians(grid.axes[1].mean()))) if grid.geographic else 1.0,
        "axes": ["longitude", "latitude"] if grid.geographic else ["x (m)", "y (m)"],
        "heights": (heights[kept] + offset).tolist(),
        "level": int(np.abs(heights[kept] - typical).argmin()),
        "times": maps.times_s[shown].tolist(),
        "labels": list(map(_label, maps.times_s[shown])),
        "panels": panels,
        "marks": marks,
        "tracks": np.column_stack([rows[:, TIME_US] / 1e6, rows[:, X], rows[:, Y], vehicle])
        .round(5)
        .tolist(),
    }


def write_report(
    path: Path, title: str, maps: Maps, recording: Recording, metrics: dict[str, Any]
) -> None:
    variables = recording.georeferencer.variables
    config = recording.georeferencer.config
    data = {
        "variables": [
            {
                **_pictures(maps, recording, i, metrics["thresholds"].get(v.name)),
                "scores": metrics["variables"][v.name],
            }
            for i, v in enumerate(variables)
        ],
        "palettes": {
            "value": rendering.palette(rendering.MEAN_COLOURS).tolist(),
            "doubt": rendering.palette(rendering.STD_COLOURS).tolist(),
        },
    }
    provenance = [*metrics["versions"].items(), *metrics["sha256"].items()]
    first_s, last_s = recording.rows[[0, -1], TIME_US] / 1e6
    period = f" from {_label(first_s)} to {_label(last_s)}" if last_s else ""
    page = Template((HERE / "report.html").read_text("utf-8")).substitute(
        title=html.escape(title),
        summary=_paragraphs([f"{metrics['readings']:,} readings{period}."])
        + _paragraphs(metrics["warnings"], "warning")
        + _paragraphs(metrics["verdicts"]),
        scores="".join(_scores(name, scores) for name, scores in metrics["variables"].items()),
        rejected=_table(["Reason", "Readings"], metrics["rejected"].items())
        if metrics["rejected"]
        else "<p>None.</p>",
        notes=_paragraphs(metrics["notes"]),
        config=html.escape(config.to_yaml()),
        provenance=_table(["Part", "Version or SHA-256"], provenance),
        data=json.dumps(data, allow_nan=False).replace("<", "\\u003c").replace(">", "\\u003e"),
        script=(HERE / "report.js").read_text("utf-8"),
    )
    path.write_text(page, "utf-8", "surrogateescape")  # a file's name may hold any bytes
