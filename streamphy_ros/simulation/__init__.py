"""Physical solvers that make training data, and vehicles that sample them."""
