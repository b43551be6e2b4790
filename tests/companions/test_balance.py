import numpy as np
import pytest

from benchmarks.companions.saddle import mixed_job, straggler_response
from tf_gym.scenario.gpus import GPUS
from tf_gym.scenario.models import MODELS


def test_the_split_follows_the_gpus_speeds_and_keeps_the_global_batch():
    simulator = mixed_job("resnet50", balanced=True, gpus=(4, 2, 3))
    simulator.advance(120)
    slots = simulator.world.slot[:3]
    speeds = np.array([GPUS[name].speed["vision"] for name in ("v100", "p100", "k80")])
    assert slots["batch"] @ slots["gpus"] == pytest.approx(9)
    assert slots["batch"] == pytest.approx(9 * speeds / (speeds @ (4, 2, 3)), rel=0.05)
    ideal_s = MODELS["resnet50"].compute_s * 9 / (speeds @ (4, 2, 3))
    assert simulator.jobs[0]["last_iteration_s"] == pytest.approx(ideal_s, rel=0.08)


def test_batches_stay_even_unless_asked():
    simulator = mixed_job("resnet50", balanced=False)
    simulator.advance(30)
    assert (simulator.world.slot["batch"][:3] == 1).all()


def test_a_straggler_is_met_and_released_without_overshoot():
    batch = straggler_response(jitter=0, strength=0.5, iterations=(5, 30, 30))[:, 0]
    # One of four nodes at two thirds of the speed should take (2/3) / (11/12) of its even share.
    assert batch[34] == pytest.approx(8 / 11, rel=1e-3)
    assert batch[-1] == pytest.approx(1, rel=1e-3)
    assert (np.diff(batch[:35]) <= 1e-12).all()
    assert (np.diff(batch[35:]) >= -1e-12).all()


def test_noise_does_not_make_the_split_wander():
    batch = straggler_response(jitter=0.01, strength=0, iterations=(2000, 0, 0))[:, 0]
    assert abs(batch - 1).max() < 0.02
