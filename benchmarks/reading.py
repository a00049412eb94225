"""Reading a table, beside `pandas.read_csv`. The best CPU time of five."""

import time
from collections import Counter

import numpy as np
import pandas as pd

from common import CACHE, table
from streamphy_ros.core.config import Config, Source
from streamphy_ros.datasets.recording import read
from streamphy_ros.datasets.table.log import TableLog

REPEATS = 5
ISO = "%Y-%m-%dT%H:%M:%S.%fZ"
FORMS = {  # how times are written, and how the table is saved
    "ISO dates": (ISO, {}),
    "Unix seconds": (None, {}),
    "Semicolons, decimal commas": (ISO, {"sep": ";", "decimal": ","}),
    "Day-first dates": ("%d/%m/%Y %H:%M:%S.%f", {}),
}


def survey(count):
    """A drone's methane log at 10 Hz."""
    t = np.arange(count) / 10
    columns = {
        "time": 1_716_300_000 + t,
        "lat": (47.3 + np.sin(t / 171) / 500).round(7),
        "lon": (8.5 + np.sin(t / 23) / 300).round(7),
        "alt": (430 + 10 * np.sin(t / 47)).round(2),
        "ch4": np.random.default_rng(0).lognormal(0.7, 0.05, count).round(4),
    }
    return pd.DataFrame(columns)


def saved(form, count):
    path = CACHE / f"reading-{list(FORMS).index(form)}-{count}.csv"
    if not path.exists():
        layout, options = FORMS[form]
        log = survey(count)
        if layout:
            log["time"] = pd.to_datetime(log["time"], unit="s").dt.round("ms").dt.strftime(layout)
        log.to_csv(path, index=False, **options)
    return path


def best_s(*actions):
    """They take turns, so that a busy spell slows them alike."""
    seconds = np.zeros((REPEATS, len(actions)))
    for repeat, index in np.ndindex(seconds.shape):
        began = time.process_time()
        actions[index]()
        seconds[repeat, index] = time.process_time() - began
    return seconds.min(0)


def parsed(path, count):
    """To checked times, positions and values, which is as far as `read_csv` goes."""
    (batch,) = TableLog(path, Config()).measurements(Source(field="ch4"), "", Counter())
    assert len(batch.values) == count


def placed(path, count):
    """On to the map's rows: projected, sorted, tested for a third dimension, and hashed."""
    config = Config()
    assert len(read([TableLog(path, config)], config, None, ["ch4"], None).rows) == count


def row(form):
    small = saved(form, 10**5)
    large = saved(form, 10**6)
    pandas_s, parsed_s, placed_s, small_s = best_s(
        lambda: pd.read_csv(large, **FORMS[form][1]),
        lambda: parsed(large, 10**6),
        lambda: placed(large, 10**6),
        lambda: placed(small, 10**5),
    )
    return [form, pandas_s, parsed_s / pandas_s, placed_s / pandas_s, placed_s / small_s]


if __name__ == "__main__":
    header = [
        "A million rows",
        "read_csv, s",
        "Read, times that",
        "Read and placed",
        "Over 100,000 rows",
    ]
    table(header, map(row, FORMS))
