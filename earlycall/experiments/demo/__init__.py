"""The three jobs on simulated agents. `planning` is quick and light; `halting` loads MLflow and trains."""
