format: 2
variables:
- {name: wave, units: '', offset: 0.00888798617814675, scale: 0.49500715543915796,
  low: -0.9993931651115417, high: 0.9987330436706543, nonnegative: false}
geographic: false
step_s: 1.0
noise: 0.02
cycles_s: []
networks: true
memory: {order: 2, width: 4, rule: exponential}
filter_std_scale: 1.5722038142681118
network_std_scale: 1.5722038142681118
usual_surprise: 1.0
weak: false
tempo:
  path: last-frame
  solver: euler
  calls: 1
  longest: 4
  used: true
  blend:
  - [0.0, 0.0, 1.0154]
  - [0.0, 0.0, 1.0183]
  - [0.0, 0.0, 1.0198]
  - [0.0, 0.0027, 1.0196]
  - [0.0, 0.0099, 1.0208]
  spread:
  - [0.423, 0.0547, 0.000123, 0.000123, 0.0372]
  - [0.0179, 0.0553, 0.000123, 0.000123, 0.168]
  - [0.000123, 0.0471, 0.000123, 0.000123, 0.362]
  - [0.000123, 0.0359, 0.000123, 0.000123, 0.754]
  - [0.000123, 0.0232, 0.000123, 0.000123, 1.4]
  widening:
  - [0.02206, 0.91]
command: ''
recipe:
  seed: 0
  steps: 10
  sampling: uniform
  ratio: 0.2
  noise: 0.02
  assimilate: true
  rank: 6
  taper: 0.0
  networks:
    memory: {order: 2, width: 4, rule: exponential}
    remember: true
    heads: 2
    embedding: 8
    axis_rank: 4
    width: 16
    depth: 1
    decoder: film
    film_width: 4
    masking: 0.15
    batch: 48
    learning_rate: 0.0015
  forecast: {share: 0.4, path: last-frame, autoencoder: patch, fold_channels: false,
    transport: true, solver: euler, calls: 1, width: 4, depth: 1, modes: 1, reconstructed: 0.3,
    rollout: 4, batch: 8, learning_rate: 0.006}
choices:
  rank: 6
  taper: 0.0
  ridge: 0.03
  cycles_s: []
  shrink: 0.2
  periodic: [false, false]
scores:
  filter: {uniform: 0.0134}
  networks: {uniform: 0.0133}
  forecast:
    tempo: [0.2661, 0.518, 0.7408, 0.9275, 1.0741]
    filter: [0.0228, 0.0326, 0.0445, 0.0585, 0.0755]
    persistence: [0.2921, 0.5579, 0.7937, 0.992, 1.1483]
  validation: {model: 0.0123, no_model: 0.1304, records: 1}
