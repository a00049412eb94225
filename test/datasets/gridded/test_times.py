"""Time axes in every calendar, and those that do not say what they count."""

import numpy as np
import pytest

from grids import opened, plain
from streamphy_ros import StreamphyError


def with_time(counts, **attrs):
    return plain(np.ones((len(counts), 2, 2))).assign_coords(time=("time", counts, attrs))


@pytest.mark.parametrize(
    ("counts", "attrs", "dates"),
    [
        ([37255, 37256], {"Unit": "Days since 1900-1-1"}, "2002-01-01 2002-01-02"),
        ([0, 1, 2.5], {"units": "months since 2000-01"}, "2000-01-01 2000-02-01 2000-03-16T12"),
        ([0, 1], {"units": "years since 1999-07-01"}, "1999-07-01 2000-07-01"),
        ([58, 59], {"units": "days since 2000-1-1", "calendar": "NOLEAP"}, "2000-02-28 2000-03-01"),
        (
            [56, 57, 58, 59, 60, 359],
            {"units": "days since 2001-1-1", "calendar": "360_day"},
            "2001-02-27 2001-02-28 2001-02-28T08 2001-02-28T16 2001-03-01 2001-12-30",
        ),
        (
            [17522904, 17522910],
            {"units": "hours since 1-1-1 00:00:0.0"},
            "2000-01-01 2000-01-01T06",
        ),
        (
            [0, 31],
            {"units": "days since 0001-01-01", "calendar": "noleap"},
            "2001-01-01 2001-02-01",
        ),
        (["2024-05-21T02:00+02:00", "2024-05-22T00:00Z"], {}, "2024-05-21 2024-05-22"),
        ([0, np.nan, 1], {"units": "minutes since simulation start"}, "1970 1970-01-01T00:01"),
    ],
)
def test_dates(tmp_path, counts, attrs, dates):
    times_s = opened(tmp_path, with_time(counts, **attrs)).times
    assert times_s.tolist() == np.array(dates.split(), "M8[s]").astype(float).tolist()


def test_a_forecast_counts_the_time_that_it_is_for(tmp_path):
    data = with_time([0, 6], units="hours").rename(time="step")
    data["valid_time"] = ("step", [0, 6], {"units": "hours since 1970-01-02"})
    assert opened(tmp_path, data).times.tolist() == [86400, 108000]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (with_time([37255, 37256]), "'time' has no units.*step_s"),
        (with_time([0, 1]).drop_vars("time"), "'time' has no units"),
        (with_time([20240521, 20240522], units="day as %Y%m%d.%f"), "has units 'day as"),
        (with_time([0, 1], units="days since 2000-1-1", calendar="martian"), "calendar 'martian'"),
        (with_time(["01/02/2024", "02/02/2024"]), "holds '01/02/2024'"),
    ],
)
def test_an_unknown_unit_is_never_taken_as_seconds(tmp_path, data, cause):
    with pytest.raises(StreamphyError, match=cause):
        opened(tmp_path, data)


def test_the_recipe_gives_the_step_of_a_bare_count(tmp_path):
    assert opened(tmp_path, with_time([0, 2, 4, 8]), step_s=60).times.tolist() == [0, 60, 120, 240]
