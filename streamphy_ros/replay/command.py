"""`streamphy replay`: logs in, a results folder out."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ..core.arrays import Array
from ..core.config import Clock, Config
from ..core.errors import StreamphyError
from ..core.files import writing
from ..core.readings import TIME_US
from ..core.times import CALENDAR_FROM_S
from ..datasets.bag.log import BagLog
from ..datasets.bag.reader import files
from ..datasets.recording import open_log, read
from ..datasets.sources import Log, assigned
from ..estimation.from_config import load_model
from ..model.model import Model
from .results import write_results
from .results_folder import POOLED, replacing_results
from .truth import read_truth
from .verdicts import summary


@dataclass(frozen=True)
class Options:
    """The options of `streamphy replay`, under their names on the command line."""

    model: str | None = None
    config: str | None = None
    value: list[str] = field(default_factory=list)
    position: str | None = None
    time_zone: list[str] = field(default_factory=list)
    clock_offset: list[str] = field(default_factory=list)
    every: float | None = None
    start: str | None = None
    end: str | None = None
    truth: str | None = None
    threshold: list[str] = field(default_factory=list)
    msg: list[Path] = field(default_factory=list)
    separate: bool = False
    geotiff: bool = False
    mcap: bool = False


def replay(paths: Sequence[Path], out: Path, options: Options) -> str:
    """Return what to tell the user. Nothing in `out` changes unless everything succeeds."""
    config = Config.load(options.config)
    if options.model is not None:
        config.model = options.model
    if config.backend == "auto":  # building engines would take longer than the replay
        config.backend = "onnxruntime"
    config.clocks = config.clocks + _clocks(options)
    model = load_model(config)
    with ExitStack() as stack, threadpool_limits(1):  # at these sizes BLAS threads only contend
        logs = [open_log(path, config, options.msg, stack) for path in paths]
        track = _track(logs, config, options, stack)
        if track:
            options = replace(options, position=None)
        opened = [*logs, track] if track else logs
        _check_clocks(config.clocks, opened)
        if not options.value and not config.sources and not model:
            return "\n".join(
                f"{log.path} has these to give --value:\n  " + "\n  ".join(log.mappable())
                for log in logs
            )
        if options.mcap and out.resolve() in [log.path.resolve() for log in logs]:
            raise StreamphyError(
                f"field.mcap would become part of the bag {out}; choose another --out"
            )
        groups = {"": logs}  # by subfolder
        if options.separate:
            groups = _missions(logs, config, model, options)
        inputs = [file for log in opened for file in files(log.path)]
        inputs += [Path(name) for name in (options.config, options.truth) if name]
        with replacing_results(out, inputs) as scratch:
            results = {
                name: _replay_together(group, track, config, model, scratch / name, options)
                for name, group in groups.items()
            }
            lines = [summary(metrics, out / name) for name, metrics in results.items()]
            if options.separate:
                pooled = _pooled(list(results.values()))
                with writing(out):
                    (scratch / POOLED).write_text(json.dumps(pooled, indent=1), "utf-8")
                lines += ["Pooled over missions:", pd.DataFrame(pooled).to_string(index=False)]
    return "\n".join(lines)


def _clocks(options: Options) -> list[Clock]:
    """From words such as UTC+2, or sensor.csv=UTC+2."""
    clocks = []
    for key, words in [("time_zone", options.time_zone), ("offset_s", options.clock_offset)]:
        for word in words:
            file, _, value = word.rpartition("=")
            clocks.append(Clock.parse({"file": file, key: value}, f"'{word}'"))
    return clocks


def _check_clocks(clocks: list[Clock], logs: list[Log]) -> None:
    for clock in clocks:
        if clock.file and not any(log.path.match(clock.file) for log in logs):
            raise StreamphyError(f"a clock is given for '{clock.file}', which is none of the logs")


def _track(logs: list[Log], config: Config, options: Options, stack: ExitStack) -> Log | None:
    """The log that --position names, unless it names a bag's topic or TF frame."""
    if not options.position:
        return None
    path = Path(options.position)
    bags = [log for log in logs if isinstance(log, BagLog)]
    if bags and (not path.exists() or any(bag.has(options.position) for bag in bags)):
        return None
    same = [log for log in logs if log.path.resolve() == path.resolve()]
    return same[0] if same else open_log(path, config, options.msg, stack)


def _missions(
    logs: list[Log], config: Config, model: Model | None, options: Options
) -> dict[str, list[Log]]:
    """By subfolder: each log that holds readings, with all that hold only tracks."""
    inputs = assigned(logs, config, model, options.value, options.position)
    tracks = [log for log, sources in inputs if not sources]
    missions = [log for log in logs if log not in tracks]
    return {f"{i + 1}_{log.path.stem}": [log, *tracks] for i, log in enumerate(missions)}


def _replay_together(
    logs: list[Log],
    track: Log | None,
    config: Config,
    model: Model | None,
    out: Path,
    options: Options,
) -> dict[str, Any]:
    """Replay logs as one recording, and return its metrics."""
    crop = partial(_cropped, start=options.start, end=options.end)
    recording = read(logs, config, model, options.value, options.position, crop, track)
    truth = read_truth(options.truth, logs, recording) if options.truth else []
    out.mkdir(exist_ok=True)
    names = ", ".join(variable.name for variable in recording.georeferencer.variables)
    title = f"{names} from {', '.join(log.path.name for log in logs[:3])}"
    formats = [name for name in ("geotiff", "mcap") if getattr(options, name)]
    return write_results(
        recording, model, out, title, options.every, truth, formats, options.threshold
    )


def _cropped(rows: Array, start: str | None, end: str | None) -> Array:
    stamps_us = rows[:, TIME_US]
    start_us = -np.inf if start is None else _stamp_us(start, stamps_us[0])
    end_us = np.inf if end is None else _stamp_us(end, stamps_us[0])
    kept = rows[(stamps_us >= start_us) & (stamps_us <= end_us)]
    if not len(kept):
        duration_s = np.ptp(stamps_us) / 1e6
        raise StreamphyError(
            f"no reading lies between --start and --end; the log lasts {duration_s:g} s"
        )
    return kept


def _stamp_us(text: str, first_us: float) -> float:
    """From a date, a Unix time, or seconds after the first reading."""
    try:
        seconds = float(text)
    except ValueError:
        date = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        if pd.isna(date):
            raise StreamphyError(
                f"'{text}' is not a time; give seconds, or 2024-05-31T14:00Z"
            ) from None
        return 1e6 * date.timestamp()
    return 1e6 * seconds + (first_us if seconds < CALENDAR_FROM_S else 0)


def _pooled(results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each method's scores over several recordings, weighted by their numbers of targets."""
    groups: dict[tuple[str, str, str], list[list[float]]] = {}
    for metrics in results:
        for variable, by_protocol in metrics["variables"].items():
            for protocol, result in by_protocol.items():
                for method, scores in result.get("methods", {}).items():
                    row = [result["count"], scores["rmse"] ** 2, scores["crps"], scores["coverage"]]
                    groups.setdefault((variable, protocol, method), []).append(row)
    pooled = []
    for (variable, protocol, method), rows in groups.items():
        table = np.array(rows)
        mse, crps, coverage = np.average(table[:, 1:], axis=0, weights=table[:, 0]).tolist()
        labels = {"variable": variable, "protocol": protocol, "method": method}
        pooled.append({**labels, "rmse": mse**0.5, "crps": crps, "coverage": coverage})
    return pooled
