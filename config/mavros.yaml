# A gas sensor on a MAVROS vehicle, with no model. Copy this file and name your sensor's topic.
variables: [{name: gas, units: ppm, nonnegative: true}]
sources:
  - topic: /gas
    position: /mavros/global_position/global
    wind: {topic: /mavros/wind_estimation}
