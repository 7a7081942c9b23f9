"""Folds, replay, metrics, baselines, Optuna search, MLflow logging and plots."""
