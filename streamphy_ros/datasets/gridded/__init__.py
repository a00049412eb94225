"""Gridded files, in any convention, as frames on ascending axes in seconds, metres or degrees."""

from .fields import Fields
from .files import open_netcdf
from .times import seconds

__all__ = ["Fields", "open_netcdf", "seconds"]
