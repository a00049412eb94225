# Simulated buoys drift in a bay, and are mapped with no model. Used by buoy_array.launch.py.
variables: [{name: temperature, units: degC}]
bounds: [[0, 320], [0, 160]]
color_range: [10, 20]
rate: 2
horizon: 4
forecast_step_s: 5
simulator: {scenario: buoys}
