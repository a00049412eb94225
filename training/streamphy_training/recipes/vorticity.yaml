# The shipped vorticity model. Many runs need neither a taper nor a pull towards plain decay.
rank: 112
taper: 0
ridge: 0.001
networks: {learning_rate: 0.002}
forecast:
  share: 0.55
  transport: true
  width: 40
  depth: 3
  modes: 5
  rollout: 10
  learning_rate: 0.003
