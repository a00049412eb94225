# Both papers as published: multi-head StreamPhy (appendix E), and TempO (table 6) with dopri5.
# StreamPhy gives neither the width of its readout nor of its modulation networks.
assimilate: false
networks:
  memory: {order: 32, width: 64, rule: bilinear}
  heads: 4
  embedding: 512
  axis_rank: 64
  film_width: 128
  width: 512
  depth: 1
  masking: 1
  batch: 16
forecast:
  path: river
  autoencoder: attention
  fold_channels: true
  solver: dopri5
  width: 64
  depth: 4
  modes: 10
  batch: 4
  learning_rate: 0.003
