"""Telemetry out and Commands in: the only things that pass between the simulator and a task."""

import subprocess
import sys

import numpy as np

import tf_gym
from tests.sim.helpers import RACK, action, choices_in_use, launch, running
from tf_gym.envs.remote import decode
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.sim.simulator import hand_placed
from tf_gym.tasks import v0
from tf_gym.telemetry.readings import Telemetry

REPLAY = """
import sys
import numpy as np
import tf_gym
from tf_gym.envs.remote import RemoteFront
from tf_gym.telemetry.commands import Commands

front = RemoteFront(tf_gym.load_scenario("small"), slots=64)
controller, limits_w = tf_gym.load_controller("dl-amcc", front), []
for telemetry in np.load("telemetry.npy"):
    action, _ = controller.predict(front.features(telemetry))
    limits_w.append(Commands(front.commands(telemetry, action)).limit_w.copy())
np.save("limits.npy", limits_w)
sys.exit(any(name.startswith("tf_gym.sim") for name in sys.modules))
"""


def test_reading_changes_nothing_and_gives_the_same_twice():
    sim = running([[2, 2]], range(4), disturbances={"sensor_noise": 0.1})
    sim.advance(1)
    before, first = sim.buffer.copy(), sim.read().copy()
    assert np.array_equal(sim.read(), first)
    assert np.array_equal(sim.buffer, before)
    assert len(set(Telemetry(first).node["power_share"])) == 4


def test_commands_for_a_job_that_has_gone_reach_no_other():
    sim = running([[2, 2], [2, 2]], range(4), range(4, 8))
    commands = decode(v0, sim.read(), action([RACK] * 8))
    sim.stop(0)
    launch(sim, range(4))
    sim.apply(commands)
    sim.advance(20)
    assert choices_in_use(sim) == [RACK] * 4 + [0] * 4


def test_a_controller_runs_on_recorded_telemetry_with_no_simulator_loaded(tmp_path):
    live = ReplayedCluster(tf_gym.load_scenario("small"))
    live.simulator.start(hand_placed(("gpt-1.3b", {0: 8, 2: 8, 4: 8}), ("vgg16", {1: 8, 5: 4})))
    controller, recording, limits_w = tf_gym.load_controller("dl-amcc", live), [], []
    for second in range(1, 13):
        live.simulator.advance(second)
        recording.append(live.simulator.read().copy())
        chosen, _ = controller.predict(live.observe())
        live.act(chosen)
        limits_w.append(300 + 100 * chosen[3::4])
    np.save(tmp_path / "telemetry.npy", recording)
    subprocess.run([sys.executable, "-c", REPLAY], cwd=tmp_path, check=True)
    assert np.ptp(limits_w) > 10
    assert np.allclose(np.load(tmp_path / "limits.npy"), limits_w)
