# Ablation with no masking in training.
extends: published
networks: {masking: 0}
