"""Writes an experiment's figures out: to MLflow, files, plots and tables."""
