# The shipped vorticity model. Many runs need neither a taper nor a pull towards plain decay.
rank: 112
taper: 0
ridge: 0.001
networks: {learning_rate: 0.002}
forecast: {share: 0.55, width: 40}
