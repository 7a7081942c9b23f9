"""Calibration, task history, thresholds, the fitted predictor and the score estimate."""
