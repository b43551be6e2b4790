import ctypes
import shutil
import sys

import pynvml
import pytest

from benchmarks.live import stand_in
from tf_gym.live.gpus import Nvml
from tf_gym.live.journal import Journal


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the stand-in NVML library needs Linux and a C compiler")
    return stand_in.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def records(library, tmp_path, monkeypatch):
    """Two GPUs, "a" and "b", behind the real pynvml. A real driver is never loaded."""
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(library)))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setenv("STAND_IN_NVML", str(tmp_path / "gpus"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library.parent))
    yield stand_in.new_gpus(tmp_path / "gpus", ["a", "b"])
    for folder in tmp_path, tmp_path / "prolog", tmp_path / "file":
        shutil.rmtree(Journal(folder).spare.parent, ignore_errors=True)


@pytest.fixture
def gpus(records):
    return Nvml()
