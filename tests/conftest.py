import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    folder = os.getenv("TF_GYM_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set TF_GYM_DATA to the folder of public measurements")
    return Path(folder).resolve()


@pytest.fixture
def cli(capsys):
    """Runs tf-gym in this process. The result has code, out, err and, with --json, json."""
    from tf_gym.cli.main import main

    def run(*args):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        out, err = capsys.readouterr()
        document = json.loads(out) if "--json" in args and not stop.value.code else None
        return SimpleNamespace(code=stop.value.code or 0, out=out, err=err, json=document)

    return run
