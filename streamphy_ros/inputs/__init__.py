"""From sensor messages to readings: stamps, positions, units. Nodes and replay share it."""
