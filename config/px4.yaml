# A gas sensor on a PX4 vehicle over uXRCE-DDS, with no model. A suffix such as _v1 is found.
variables: [{name: gas, units: ppm, nonnegative: true}]
sources:
  - topic: /gas
    position: /fmu/out/vehicle_local_position
    wind: {topic: /fmu/out/wind}
