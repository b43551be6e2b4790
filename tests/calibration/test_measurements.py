"""The catalogues and the published errors, against the public data."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import page
from benchmarks.validation import a100_limits, allreduce, catalogue, measurements, power, steps
from tf_gym.calibration.network import fit_network
from tf_gym.calibration.power import PowerFit
from tf_gym.scenario.gpus import GPUS
from tf_gym.scenario.models import MODELS


def test_catalogue_curves_are_the_fits(data_dir):
    for (gpu, family), fitted in catalogue.curves(data_dir).items():
        listed = GPUS[gpu].curves[family]
        shapes = [
            curve.model_dump(exclude={"starved", "includes_waits"}) for curve in (listed, fitted)
        ]
        assert shapes[0] == pytest.approx(shapes[1], rel=0.01, abs=1e-3)
        assert listed.top_w == GPUS[gpu].default_w


def test_the_a100_slows_below_200_w_as_its_pretraining_jobs_did(data_dir):
    sweeps = [s for name, s in measurements.emerald_sweeps(data_dir).items() if "pt_" in name]
    for family in "vision", "language", "speech":
        curve = GPUS["a100"].curves[family]
        assert curve.starved == pytest.approx(catalogue.starved(curve, sweeps), rel=0.01)
    errors = {name: errors for name, (_, errors) in a100_limits.errors(data_dir).items()}
    assert abs(errors["Pretraining MPT 13B, 64 GPUs"][0]) < 0.1
    assert abs(errors["Serving Llama 8B, from the fine-tuning sweep"][1:]).max() < 0.05


def test_a_catalogue_curve_follows_a_published_sweep():
    # Zeus: ResNet-50 at batch 360 on a V100.
    fit = PowerFit(GPUS["v100"].curves["vision"], 1.0)
    times = fit.predict([250, 225, 200, 175, 150, 125, 100]).time
    assert times == pytest.approx([1, 1.02, 1.05, 1.09, 1.19, 1.46, 1.94], rel=0.025)


def test_the_h100_follows_its_sweep(data_dir):
    for family, sweep in measurements.h100_sweeps(data_dir).items():
        assert sweep.limit_w[1:-1].tolist() == [300, 400, 500, 600]
        assert abs(power.slowdown_errors(GPUS["h100"].curves[family], sweep)).max() <= 0.03
        # The corner lies near 300 W, so a fit without that point misses it, as the docs say.
        corner, *above = abs(power.each_limit_left_out(sweep))
        assert max(above) <= 0.06
        assert corner <= 0.15
    assert (
        abs(power.whole_sweep_left_out(measurements.h100_sweeps(data_dir), "language")).max()
        <= 0.06
    )


def test_catalogue_speeds_and_watts_are_the_measurements(data_dir):
    v100 = GPUS["v100"].speed
    assert v100["vision"] == pytest.approx(catalogue.v100_vision_speed(data_dir), abs=1e-3)
    for (gpu, family), speed in catalogue.speeds_over_v100(data_dir).items():
        assert GPUS[gpu].speed[family] / v100[family] == pytest.approx(speed, abs=1e-3)
    b200_gain = GPUS["b200"].speed["language"] / GPUS["h100"].speed["language"]
    assert b200_gain == pytest.approx(catalogue.b200_speed_over_h100(data_dir), abs=1e-3)
    for name, watts in catalogue.a100_watts(data_dir).items():
        assert getattr(GPUS["a100"], name) == round(watts)
    for gpu in ("a100", "h100"):
        fit = fit_network(allreduce.logs(data_dir)[f"{gpu.upper()} 1×8"], nvlink_sharp=False)
        assert GPUS[gpu].nvlink_gbps == pytest.approx(fit.nvlink_gbps, abs=1)


def test_catalogue_models_are_the_measurements(data_dir):
    for name, theirs in steps.ELASTICFLOW.items():
        step_s = measurements.elasticflow_step_s(data_dir, theirs).loc[MODELS[name].batch, 1]
        assert MODELS[name].compute_s == pytest.approx(step_s, abs=1e-4)
    tiresias = data_dir / "traces/tiresias"
    assert set(pd.read_csv(tiresias / "60_job.csv").model_name) <= set(MODELS)
    for name, mib in pd.read_csv(tiresias / "model_tensors.csv").groupby("model").size_mb:
        assert MODELS[name].largest_tensor * 4 / 2**20 == pytest.approx(mib.max(), rel=0.01)


def test_power_at_limits_left_out(data_dir):
    for gpu, named in measurements.all_sweeps(data_dir).items():
        sweeps = [s for s in named.values() if len(s.limit_w) > power.FITTED_LIMITS]
        time, watts = np.hstack(power.held_out(sweeps[:: 1 + len(sweeps) // 8], power.spaced))
        assert max(page.median(time), page.median(watts)) <= 0.04, gpu


def test_all_reduce_at_sizes_left_out(data_dir):
    runs = allreduce.logs(data_dir)
    assert len(runs) == 7
    errors = np.concatenate([allreduce.sizes_left_out(run) for run in runs.values()])
    assert page.median(errors) <= 0.05


def test_all_reduce_at_gpu_counts_left_out(data_dir):
    errors = allreduce.counts_left_out(allreduce.logs(data_dir))
    for shape, logs in (("H100 1×", 2), ("H100 10×", 4)):
        part = [e for name, e in errors.items() if name.startswith(shape)]
        assert len(part) == logs
        assert page.median(np.concatenate(part)) <= 0.05


def test_a_log_left_out_does_not_move_its_own_prediction(data_dir):
    runs = allreduce.logs(data_dir)
    slowed = runs | {"H100 10×4": [t._replace(time_s=2 * t.time_s) for t in runs["H100 10×4"]]}
    before, after = (allreduce.counts_left_out(logs)["H100 10×4"] for logs in (runs, slowed))
    assert 2 * (1 + after) == pytest.approx(1 + before, rel=1e-12)


@pytest.mark.parametrize("model", steps.POLLUX_PARAMETERS)
def test_step_time_at_placements_left_out(data_dir, model):
    assert page.median(steps.pollux_held_out(data_dir, model, "gpus").error) <= 0.12


def test_regenerating_a_block_keeps_the_prose(tmp_path):
    path = tmp_path / "page.md"
    path.write_text("Before\n<!-- a -->\nold\n<!-- /a -->\nAfter\n")
    page.fill(path, {"a": "new"})
    assert path.read_text() == "Before\n<!-- a -->\n\nnew\n\n<!-- /a -->\nAfter\n"
    with pytest.raises(ValueError, match="no block named b"):
        page.fill(path, {"b": "new"})
