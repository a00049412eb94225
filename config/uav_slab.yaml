# Three simulated UAVs sweep a gas plume. Used by uav_slab.launch.py and `streamphy demo`.
model: plume
threshold: 3.0
horizon: 6
advice: {reach: 100, speed: 15}
simulator: {scenario: uavs}
# These two apply only with no model.
variables: [{name: concentration, units: ppm, nonnegative: true}]
bounds: [[0, 400], [0, 300]]
