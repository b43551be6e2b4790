import re

import gymnasium as gym
import numpy as np
import pytest
from PIL import ImageColor

import tf_gym
from tf_gym.envs.picture import job_colour
from tf_gym.envs.simulation import episodes_of
from tf_gym.envs.snapshot import CHOICE_COLOURS, take_snapshot
from tf_gym.telemetry.commands import RACK_GROUP

EVERY_RACK = [0, 1, 0]


def played(mode, logits=0.0, power=1.0, steps=12, scenario="default"):
    env = gym.make("Thunderfield-v0", scenario=scenario, render_mode=mode)
    obs, info = env.reset(seed=1)
    for _ in range(steps):
        obs, *_, info = env.step(env.unwrapped.build_action(logits, power))
    return env, obs, info


def shows(image, colour):
    rgb = ImageColor.getrgb(colour) if isinstance(colour, str) else colour
    # Below the key, which shows every mark, and above the list of jobs.
    return (image[72:-64] == rgb).all(axis=-1).any()


def test_the_snapshot_agrees_with_telemetry():
    env, obs, info = played(None, EVERY_RACK, power=0.0)
    view = env.unwrapped
    snapshot = take_snapshot(view)
    seen = dict(zip(view.node_features, view.split_observation(obs)[1][:, 0].T, strict=True))
    assert snapshot.step == 12
    assert snapshot.episode_edp_ratio == pytest.approx(info["episode_edp_ratio"])
    assert snapshot.power == pytest.approx(seen["power"], abs=1e-6)
    assert snapshot.limit == pytest.approx(0.75)
    assert snapshot.other_load[view.node_rack] == pytest.approx(seen["rack_other_load"], abs=1e-6)
    assert np.array_equal(snapshot.choice == RACK_GROUP, seen["in_rack_cluster"] == 1)
    racks = {job.job_id: len(set(view.node_rack[list(job.nodes)])) for job in view.jobs()}
    assert snapshot.job_groups == racks
    assert max(racks.values()) > 1


def test_the_picture_shows_every_job_and_only_real_micro_clusters():
    plain, grouped = (played("rgb_array", logits)[0] for logits in (0.0, EVERY_RACK))
    image = plain.render()
    assert (image.dtype, image.shape) == (np.uint8, grouped.render().shape)
    assert all(shows(image, job_colour(job.job_id)) for job in plain.unwrapped.jobs())
    assert not shows(image, CHOICE_COLOURS[RACK_GROUP])
    assert shows(grouped.render(), CHOICE_COLOURS[RACK_GROUP])


def test_the_text_has_a_mark_for_every_gpu():
    env = played("ansi", EVERY_RACK)[0]
    racks = [line[30:] for line in env.render().splitlines() if line.startswith("  rack")]
    marks = np.array(re.findall(r"[a-zA-Z.]", "".join(racks)))
    owners = env.unwrapped.gpu_owners().ravel()
    assert np.array_equal(marks[:, None] == marks, owners[:, None] == owners)
    assert "[" in "".join(racks)


@pytest.mark.parametrize(
    "cluster",
    [
        {"pods": 128},
        {"pods": 1, "racks_per_pod": 1, "nodes_per_rack": 70},
        {"pods": 1, "racks_per_pod": 1, "nodes_per_rack": 1, "gpus_per_node": 1},
        {"racks": [{"pod": 0, "nodes": 1, "gpus_per_node": 32}, {"pod": 1, "nodes": 20}]},
    ],
)
def test_any_cluster_fits_a_screen(cluster):
    env = played("rgb_array", steps=0, scenario={"cluster": cluster})[0]
    assert max(env.render().shape) <= 1440
    env.unwrapped.render_mode = "ansi"
    assert len(env.render().splitlines()) < 60


def test_drawing_needs_an_episode_and_changes_nothing():
    with pytest.raises(gym.error.ResetNeeded):
        gym.make("Thunderfield-v0", render_mode="ansi").unwrapped.render()
    env = played("rgb_array")[0]
    before = episodes_of(env.unwrapped).rows.copy()
    env.render()
    assert np.array_equal(before, episodes_of(env.unwrapped).rows)


def test_a_batch_draws_each_of_its_environments():
    envs = tf_gym.make_sb3_vec_env(2, seed=0, render_mode="rgb_array")
    envs.reset()
    first, second = envs.get_images()
    assert np.array_equal(second, played("rgb_array", steps=0)[0].render())
    assert not np.array_equal(first, second)


def test_record_video(tmp_path):
    moviepy = pytest.importorskip("moviepy")
    scenario = {"control": {"episode_steps": 7}}
    env = gym.make("Thunderfield-v0", scenario=scenario, render_mode="rgb_array")
    with gym.wrappers.RecordVideo(env, str(tmp_path / "videos")) as recorded:
        recorded.reset(seed=0)
        for _ in range(7):
            recorded.step(env.unwrapped.noop_action())
        last = env.render()
    (path,) = (tmp_path / "videos").glob("*.mp4")
    with moviepy.VideoFileClip(path) as clip:
        frames = list(clip.iter_frames())
    assert len(frames) == 8
    assert np.abs(frames[-1].astype(int) - last).mean() < 5
