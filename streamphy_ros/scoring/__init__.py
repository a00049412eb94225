"""How good a map is: metrics, baselines, and the protocols that compare them."""
