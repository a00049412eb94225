"""Values that stand for none: outside the valid range, on land, or an undeclared fill value."""

from dataclasses import dataclass

import netCDF4
import numpy as np
import xarray as xr

from ...core.arrays import Array
from ...core.readings import UNDECLARED_FILL
from ...estimation.screening import FILL_RANGES, FILL_SHARE, FILL_VALUES

SIZES = np.array([*FILL_VALUES, 32767, 32768, 9999999, 9.99e8, 1e10, 1e15, 1e20])
CUSTOMARY = np.array([*SIZES, *-SIZES, -99, -99.9, -99.99], "f4")
PACKED_FILLS = (-999, -9999)
LAND_MASKS = ("mask_rho", "mask_u", "mask_v", "mask_psi")  # ROMS's; 0 is land
FLOAT32_ERROR = 1e-6  # relative
COMMON_SHARE = 0.01  # of the cells; a real extreme does not repeat exactly in so many
COMMON_RANGES = 0.2  # a common value is a fill value at this share of the usual distance


def masked(block: xr.DataArray, dataset: xr.Dataset) -> xr.DataArray:
    """Read part of one of the data set's variables, with NaN for whatever is missing."""
    block = block.compute()
    values = block.values
    packing = _Packing.of(block)
    valid = (np.abs(values) < UNDECLARED_FILL) & _in_valid_range(block, packing)
    kept = block.where(valid & ~_undeclared_fills(np.where(valid, values, np.nan), packing))
    for name in LAND_MASKS:
        if name in dataset and set(dataset[name].dims) <= set(block.dims):
            kept = kept.where(dataset[name].variable != 0)
    return kept


@dataclass(frozen=True)
class _Packing:
    """How a variable is stored: value = scale · count + offset."""

    dtype: np.dtype
    scale: float
    offset: float

    @classmethod
    def of(cls, block: xr.DataArray) -> "_Packing":
        encoding = block.encoding
        dtype = np.dtype(encoding.get("dtype", block.dtype))
        if encoding.get("_Unsigned") == "true":
            dtype = np.dtype(f"u{dtype.itemsize}")
        return cls(dtype, encoding.get("scale_factor", 1), encoding.get("add_offset", 0))

    @property
    def limits(self) -> tuple[int, int] | None:
        """The least and the greatest count, if counts are integers."""
        if self.dtype.kind not in "iu":
            return None
        return np.iinfo(self.dtype).min, np.iinfo(self.dtype).max

    def counts(self, values: Array) -> Array:
        counts = (values.astype(float) - self.offset) / self.scale
        return counts.round() if self.limits else counts


def _in_valid_range(block: xr.DataArray, packing: _Packing) -> Array | bool:
    """CF gives the range as counts, but many files give values, in another type than the counts'."""
    attrs = block.attrs
    stated = attrs.get("valid_range", [attrs.get("valid_min"), attrs.get("valid_max")])
    if isinstance(stated, str):
        stated = stated.strip("[]()").replace(",", " ").split()
    given = np.array([limit for limit in stated if limit is not None])
    if not given.size:
        return True
    bounds = np.array(stated, float)  # NaN where one is not given
    in_counts = given.dtype == block.encoding.get("dtype")
    if in_counts and packing.dtype.kind == "u":
        bounds[bounds < 0] += 256**packing.dtype.itemsize
    if packing.limits and given.dtype.kind in "iu":  # as values, they could not all be stored
        counts = packing.counts(given)
        in_counts |= counts.min() < packing.limits[0] or counts.max() > packing.limits[1]
    values = packing.counts(block.values) if in_counts else block.values
    low, high = bounds + FLOAT32_ERROR * np.abs(bounds) * (-1, 1)
    return ~((values < low) | (values > high))


def _extremes(values: Array) -> Array:
    return np.array([np.fmin.reduce(values, None), np.fmax.reduce(values, None)])


def _undeclared_fills(values: Array, packing: _Packing) -> Array:
    """Where a customary fill value lies far outside the range of the ordinary values."""
    ends = _extremes(values)
    fill_counts = _fill_counts(packing, ends)
    suspects: set[float] = set()
    while True:  # peel them off both ends, since a file may use several
        customary = np.isin(ends.astype("f4"), CUSTOMARY)
        customary |= np.isin(packing.counts(ends), fill_counts) & (abs(ends) > abs(packing.scale))
        if not customary.any():
            break
        suspects.update(ends[customary])
        ends = _extremes(np.where(np.isin(values, list(suspects)), np.nan, values))
    low, high = ends.tolist()
    fills = [v for v in suspects if _is_far(float(v), low, high, float(np.mean(values == v)))]
    return np.isin(values, fills)


def _fill_counts(packing: _Packing, ends: Array) -> list[int]:
    """None where the packing was fitted to the data, and so puts real extremes at its limits."""
    if not packing.limits or np.allclose(packing.counts(ends), packing.limits, rtol=0, atol=2):
        return []
    default = int(netCDF4.default_fillvals[packing.dtype.str[1:]])
    return [default, *filter(None, packing.limits), *PACKED_FILLS]


def _is_far(value: float, low: float, high: float, share: float) -> bool:
    """Peaks are what surveys look for, so a high value must lie further out than a low one."""
    if np.isnan(low):  # nothing to compare with; a barometer may well read 999
        return not -1 <= value <= 1000
    if value <= -99 and low >= 0:
        return True
    ranges: float = FILL_RANGES if value > high else 1
    if share > COMMON_SHARE:
        ranges *= COMMON_RANGES
    return max(low - value, value - high) > max(ranges * (high - low), FILL_SHARE * abs(value))
