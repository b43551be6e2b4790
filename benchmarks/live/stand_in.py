"""Builds the stand-in NVML library, and reaches its GPUs from outside."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

LIBRARY = "libnvidia-ml.so.1"
# Under the default, as where a site has a cap of its own.
FOUND_MW = 380_000
_WORDS = ("limit_mw", "power_mw", "sets", "fault", "set_fault", "minor_shift")
_GPU = np.dtype([("uuid", "S32"), ("energy_mj", "u8"), *((name, "u4") for name in _WORDS)])


def build(folder: Path) -> Path:
    """Compiles the library into a folder, and returns its path."""
    source, library = Path(__file__).with_name("nvml.c"), folder / LIBRARY
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{LIBRARY}", "-o", library, source]
    subprocess.run(command, check=True)
    return library


def new_gpus(path: Path, uuids: Sequence[str]) -> np.ndarray:
    """The records that the library finds when STAND_IN_NVML names `path`."""
    gpus = np.memmap(path, _GPU, "w+", shape=len(uuids))
    gpus["uuid"], gpus["limit_mw"], gpus["power_mw"] = uuids, FOUND_MW, 250_000
    return gpus
