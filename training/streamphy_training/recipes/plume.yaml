# The shipped plume model. Its forecaster mostly starts from estimates, as it will in the field.
rank: 128
taper: 0
ridge: 0.001
networks: {batch: 64}
forecast:
  share: 0.45
  transport: true
  width: 40
  depth: 3
  modes: 4
  reconstructed: 0.8
  rollout: 40
  batch: 36
  learning_rate: 0.002
