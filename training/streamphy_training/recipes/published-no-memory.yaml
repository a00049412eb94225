# Ablation with no state-space memory.
extends: published
networks: {remember: false}
