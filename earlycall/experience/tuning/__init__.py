"""Replays EET's stops on recorded runs, tunes their thresholds, and compares live jobs. See docs/eet.md."""
