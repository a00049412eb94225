format: 1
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
  used: true
  blend:
  - [0.0, 0.0, 1.0154]
  - [0.0, 0.0, 1.0183]
  - [0.0, 0.0, 1.0198]
  - [0.0, 0.0043, 1.0189]
  - [0.0, 0.012, 1.0207]
  spread:
  - [0.437, 0.0586, 0.213, 0.000123]
  - [0.0353, 0.0604, 1.03, 0.000123]
  - [0.000123, 0.052, 1.94, 0.0121]
  - [0.000123, 0.041, 0.284, 0.0913]
  - [0.000123, 0.0278, 0.303, 0.11]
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
    solver: euler, calls: 1, width: 4, depth: 1, modes: 1, reconstructed: 0.3, rollout: 4,
    batch: 16, learning_rate: 0.003}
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
    tempo: [0.2904, 0.5554, 0.7901, 0.9873, 1.1424]
    filter: [0.0228, 0.0326, 0.0445, 0.0585, 0.0755]
    persistence: [0.2921, 0.5579, 0.7937, 0.992, 1.1483]
  validation: {model: 0.0123, no_model: 0.1304, records: 1}
