"""Estimation with a trained model: its folder, the Kalman filter, and StreamPhy's graphs."""
