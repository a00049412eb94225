# The shipped plume model. Its forecaster mostly starts from estimates, as it will in the field.
rank: 128
taper: 0
ridge: 0.001
networks: {batch: 64}
forecast: {share: 0.35, reconstructed: 0.7, rollout: 8, batch: 24}
