# Real buoys, with no model: one moored, and one adrift with its own GPS. Add a source for each.
variables: [{name: temperature, units: degC}]
reorder_window_s: 604800  # readings may arrive a week late
rate: 1
sources:
  - {topic: /buoy1/temperature, vehicle: buoy1, mooring: [44.639, -124.304]}
  - {topic: /buoy2/temperature, vehicle: buoy2, position: /buoy2/fix}
