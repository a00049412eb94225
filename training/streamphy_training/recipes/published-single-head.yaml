# One attention head.
extends: published
networks: {heads: 1}
