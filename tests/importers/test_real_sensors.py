"""Logs of GPUs that already have a limit, and of sensors that have stopped."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from tf_gym.cli.main import app
from tf_gym.importers.site import still_assumed
from tf_gym.importers.telemetry import read_telemetry
from tf_gym.importers.topology import read_topology
from tf_gym.scenario.catalogues import gpus_of
from tf_gym.scenario.loading import load_scenario
from tf_gym.sim.power import curve_of, throttle
from tf_gym.support.errors import InputError

WORKING_W = [300.25 + 7 * (n % 9) for n in range(30)]


def smi(power_w, percent=90, name="NVIDIA A100-SXM4-80GB", uuid="GPU-1", **more):
    header = ",".join(["uuid,name,utilization.gpu,power.draw", *more])
    rows = [",".join(map(str, (uuid, name, percent, w, *more.values()))) for w in power_w]
    return "\n".join([header, *rows, ""])


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "log").write_text(text)
        return read_telemetry([tmp_path / "log"])

    return read


@pytest.fixture
def site(tmp_path):
    def site(text):
        (tmp_path / "log").write_text(text)
        into = ["--into", str(tmp_path / "site.toml"), "--json"]
        result = CliRunner().invoke(app, ["import", "telemetry", str(tmp_path / "log"), *into])
        assert result.exit_code == 0, result.output
        return load_scenario(tmp_path / "site.toml"), json.loads(result.stdout)

    return site


@pytest.mark.parametrize(
    "text",
    [
        smi([240.5], **{"power.limit": 400, "enforced.power.limit": 250, "power.max_limit": 500}),
        "GPU-1, 240.50 W, 250.00 W\n",
        "#Entity POWER EPLMT\nGPU 0 240.5 250.0\n",
        'DCGM_FI_DEV_POWER_USAGE{gpu="0"} 240.5\nDCGM_FI_DEV_POWER_MGMT_LIMIT{gpu="0"} 250\n',
    ],
)
def test_every_tool_can_show_the_limit_in_force(read, text):
    assert read(text).limit_w.tolist() == [250]


def test_a_limit_in_force_is_the_top_and_jobs_draw_there_what_was_measured(site):
    limits = {"power.limit": 280, "power.min_limit": 120}
    scenario, summary = site(smi([150.5] * 3 + [255.5] * 3, **limits))
    assert (gpus_of(scenario)["a100"].default_w, gpus_of(scenario)["a100"].min_w) == (280, 120)
    assert summary["limits_w"] == [280]
    light_w, *_, heavy_w = scenario.workload.gpu_power_quantiles_w
    curve = curve_of(scenario, "language", "a100")
    assert light_w == 150.5
    assert throttle(curve, heavy_w, 280.0)[1] == pytest.approx(255.5, abs=0.2)
    assert gpus_of(site(smi(WORKING_W, **{"power.limit": 400}))[0])["a100"].default_w == 400


@pytest.mark.parametrize(
    ("name", "gpu", "limit_w"),
    [("NVIDIA A100-PCIE-40GB", "a100-pcie", 250), ("Tesla V100-SXM2-32GB", "v100", 300)],
)
def test_a_board_keeps_its_own_limit_even_if_no_log_shows_it(site, name, gpu, limit_w):
    assert gpus_of(site(smi([200.5], name=name))[0])[gpu].default_w == limit_w
    assert gpus_of(site(smi([190.5], name=name, power_limit=200))[0])[gpu].default_w == 200


def test_in_a_log_of_several_types_each_is_held_to_its_own_limit(site):
    small = smi([200.5] * 9, name="NVIDIA A40", uuid="GPU-2", power_limit=300)
    with pytest.warns(UserWarning, match="names NVIDIA A40"):
        scenario, _ = site(smi([200.5] * 9, power_limit=400) + small)
    assert set(scenario.workload.gpu_power_quantiles_w) == {200.5}
    assert scenario.power.limit_w == {"a100": 400, "a40": 300}


def test_a_site_says_what_is_still_assumed_and_that_a_second_log_replaces_the_first(site):
    assumed = still_assumed(site(smi([200.5]))[0])
    assert {"power.limit_w", "power.hosts", "cluster.ring_over"} <= set(assumed)
    assert "power.limit_w" not in still_assumed(site(smi([200.5], power_limit=400))[0])
    with pytest.warns(UserWarning, match="replace the GPUs' power .* in one command"):
        site(smi([300.5]))


def test_frozen_readings_are_skipped_but_an_idle_gpus_are_not(read):
    log = read(smi([*WORKING_W, *[111.25] * 50, *WORKING_W]) + smi([55.5] * 99, 0, uuid="GPU-2"))
    assert log.skipped == {"repeat of a frozen reading": 50}
    assert log.power_w[log.busy(65)].mean() == pytest.approx(np.mean(WORKING_W))


def test_a_slow_sensor_and_a_gpu_at_its_limit_are_not_frozen(read):
    assert not read(smi(np.repeat(WORKING_W, 25))).skipped
    assert not read(smi([*np.round(WORKING_W), *[400] * 200])).skipped


def test_activity_that_is_stuck_at_zero_is_overruled_by_power(read):
    log = read(smi([60.5, 150.5, 390.5], 0) + smi([60.5, 150.5], 0, uuid="GPU-2"))
    assert log.busy(65).tolist() == [False, True, True, False, False]


@pytest.mark.parametrize("header", ["sn,cpu_milli,gpu,model", "hostname;cpus;gpus", "box,gpu"])
def test_hosts_without_racks_are_refused_by_the_missing_column(tmp_path, header):
    row = ["n1", "8", "8", "V100"]
    delimiter = ";" if ";" in header else ","
    (tmp_path / "hosts").write_text(
        f"{header}\n{delimiter.join(row[: header.count(delimiter) + 1])}\n"
    )
    with pytest.raises(InputError, match="no column for rack"):
        read_topology(tmp_path / "hosts")
