"""Where the public measurements are."""

import os
from pathlib import Path


def data_folder() -> Path:
    """The folder that `TF_GYM_DATA` names. Without one, the benchmark stops and says so."""
    folder = os.getenv("TF_GYM_DATA")
    if not folder or not Path(folder).is_dir():
        raise SystemExit("Set TF_GYM_DATA to the folder of measurements: see docs/validation.md.")
    return Path(folder)
