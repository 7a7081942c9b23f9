"""Measures and tunes models: replays, Optuna sweeps and MLflow logging."""
