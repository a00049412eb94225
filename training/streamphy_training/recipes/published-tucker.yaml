# Ablation with a functional Tucker decoder.
extends: published
networks: {decoder: tucker}
