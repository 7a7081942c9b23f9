"""Reads a harness's own output into a benchmark folder, with one reader for each format."""

from typing import TYPE_CHECKING

from earlycall.lazy import lazy_names

if TYPE_CHECKING:
    from earlycall.trajectories.importer.job import ImportSettings, import_runs
    from earlycall.trajectories.importer.receipt import IncompleteImportError, Receipt

__all__ = ["ImportSettings", "IncompleteImportError", "Receipt", "import_runs"]

# Adapters use this package's pass rule, and must not wait for every reader to load.
__getattr__ = lazy_names(
    __name__,
    dict.fromkeys(("ImportSettings", "import_runs"), f"{__name__}.job")
    | dict.fromkeys(("IncompleteImportError", "Receipt"), f"{__name__}.receipt"),
)
