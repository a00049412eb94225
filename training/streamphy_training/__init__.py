"""Offline training in torch: data, networks, recipes and export. No vehicle imports this."""
