"""A plug-in backbone that waits in the middle of a trial, so that a test can kill its process there."""

import itertools
import os
import time
from pathlib import Path

from earlycall.backbones.logistic import LogisticBackbone

FITS = itertools.count(1)


class StallingBackbone(LogisticBackbone):
    def fit(self, train, validation, directions=None):
        if str(next(FITS)) == os.environ.get("STALL_AT_FIT"):
            marker = Path(os.environ["STALL_MARKER"])
            marker.touch()
            while marker.exists():
                time.sleep(0.1)
        super().fit(train, validation, directions)
