import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

import tf_gym
from tf_gym.evaluation.episode_plot import record_pair

QUICK = ("plot", "--controller=pid", "--split=val", "--set=control.episode_steps=40")


@pytest.mark.filterwarnings("ignore:All episodes come from one history")
def test_the_plot_reports_what_compare_does(cli, tmp_path):
    result = cli(*QUICK, "--out", tmp_path / "new" / "a.png", "--json")
    (row,) = tf_gym.compare(
        ["pid"],
        scenario={"control": {"episode_steps": 40}},
        placements=["tiresias"],
        episodes=1,
        split="val",
    ).to_dict("records")
    assert row["edp_ratio"] != 1
    for name in ("edp_ratio", "energy_per_work_ratio", "throughput_ratio"):
        assert result.json[name] == pytest.approx(row[name])
    with Image.open(result.json["out"]) as image:
        assert image.size == (1200, 750)


def test_the_timeline_without_control_is_the_twin():
    env = gym.make("Thunderfield-v0", scenario={"control": {"episode_steps": 20}})
    action = env.unwrapped.build_action([0, 1, 0], power=0.0)
    fixed = type("Fixed", (), {"predict": lambda *args, **options: (action, None)})()
    without, ours = record_pair(env, fixed, 0, lambda share: None)
    assert np.array_equal(without["energy_j"], ours["baseline_energy_j"])
    assert ours["choice"].any()
    assert not without["choice"].any()
    assert (without["limit"][-1], ours["limit"][-1]) == (pytest.approx(1), pytest.approx(0.75))


def test_a_file_is_replaced_only_when_asked(cli, tmp_path):
    out = tmp_path / "a.svg"
    out.write_text("mine")
    refused = cli(*QUICK, "--out", out)
    assert (refused.code, out.read_text()) == (2, "mine")
    assert "--overwrite" in refused.err
    assert cli(*QUICK, "--out", out, "--overwrite", "--set=cluster.pods=5").code == 0
    assert "<svg" in out.read_text()


@pytest.mark.parametrize(
    ("option", "message"),
    [("--out=a.gif", ".png"), ("--controller=pdi", "pid"), (f"--episode={2**70}", "episode")],
)
def test_bad_options(cli, tmp_path, monkeypatch, option, message):
    monkeypatch.chdir(tmp_path)
    result = cli(*QUICK, option)
    assert result.code == 2
    assert message in result.err
    assert not list(tmp_path.iterdir())
