"""Recorded missions: tables, point NetCDF and bags, read into the rows that an estimator takes."""
