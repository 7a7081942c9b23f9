"""The fitted predictor: its training, calibration and thresholds, and the one decision loop."""
