"""Logs that are no bags. Each format gives a sheet of columns, and one path makes readings of it."""
