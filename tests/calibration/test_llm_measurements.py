"""LLM steps against public measurements, and the defaults and tables that come from them."""

import numpy as np
import pytest

from benchmarks import page
from benchmarks.validation import llm_steps, stage_limits
from tf_gym.calibration.steps import predict_steps_s
from tf_gym.importers.step_runs import LlmRun
from tf_gym.scenario.gpus import GPUS
from tf_gym.scenario.llms import LLMS
from tf_gym.scenario.step_times import default_step_times


@pytest.mark.parametrize("gpu", ["a100", "h100"])
def test_the_defaults_are_what_the_benchmark_derives(data_dir, gpu):
    derived, shipped = llm_steps.derived_defaults(data_dir, gpu), default_step_times(gpu)
    assert shipped.launch_s == derived.launch_s
    assert shipped.model_dump() == pytest.approx(derived.model_dump(), rel=0.01, abs=0.005)


def test_model_sizes_left_out_are_predicted_better_than_by_a_constant_mfu(data_dir):
    for name, runs in llm_steps.all_runs(data_dir).items():
        fitted, constant = (
            page.median(llm_steps.left_out_errors(runs, predict))
            for predict in (llm_steps.by_fit, llm_steps.by_constant_mfu)
        )
        assert fitted < 0.08, name
        # One vendor has tuned those three models to about the same MFU.
        assert fitted < 0.6 * constant or name.startswith("Megatron-Bridge"), name


def test_the_defaults_are_faster_than_torchtitans_limited_gpus(data_dir):
    errors = llm_steps.default_errors(llm_steps.torchtitan_runs(data_dir))
    assert -0.5 < min(errors) < max(errors) < 0


@pytest.mark.parametrize("name", LLMS)
def test_the_catalogue_reaches_a_usual_mfu_on_h100s(name):
    run, constants = (
        LlmRun(LLMS[name], "h100", 128, 8, 3200.0),
        {"h100": default_step_times("h100")},
    )
    (step_s,) = predict_steps_s([run], llm_steps.SITE, constants)
    assert 0.33 < llm_steps.model_flops(run.llm) / step_s / 128 / GPUS["h100"].tflops / 1e12 < 0.6


def test_limits_by_stage_save_less_than_measured_until_the_gpus_are_corrected(data_dir):
    catalogue, _, corrected = (
        stage_limits.misses(data_dir, hardware)[["time", "energy"]]
        for hardware in stage_limits.set_ups(data_dir).values()
    )
    assert catalogue.energy.min() > 0
    assert np.all(catalogue.abs().median() < 4)
    assert np.all(corrected.abs().median() < 2.5)
