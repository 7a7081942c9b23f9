"""The public path of `read_labels`."""

from earlycall.trajectories.importer.findings import PassRule
from earlycall.trajectories.importer.labels import Label, read_labels

__all__ = ["Label", "PassRule", "read_labels"]
