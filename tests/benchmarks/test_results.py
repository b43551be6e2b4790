"""Every part of benchmarks/results, on a few short episodes."""

import runpy
import shutil
import sys
from types import SimpleNamespace

import pytest
from stable_baselines3 import PPO

import tf_gym
from benchmarks import page
from benchmarks.results import __main__ as results
from benchmarks.results import ordinary_rl, sweeps
from benchmarks.results.playing import Session
from tests.benchmarks.published import block, cells, wording
from tf_gym.evaluation import leaderboard
from tf_gym.ids.entry import TRAINED

pytestmark = pytest.mark.filterwarnings("ignore:.*(histor|too short to judge|mini-batch size)")


def shrunk(scenario):
    scenario = tf_gym.load_scenario(scenario, {"control": {"episode_steps": 8}})
    if scenario.cluster.gpus > 512:
        return tf_gym.load_scenario(scenario, {"cluster": {"pods": 2}})
    return scenario


def ship_ppo_instead(command, text):
    """Stands in for a script of agents/, once its own parser has accepted the options."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [str(word) for word in command[1:]])
        args = runpy.run_path(sys.argv[0])["parse_args"]()
    shutil.copytree(TRAINED / "ppo", args.out)
    return "Trained in 0.2 minutes, and 0.1 CPU minutes."


@pytest.fixture
def session(tmp_path, monkeypatch):
    def compare(controllers, scenario, **options):
        days = {"workload": {"days": 0.1}} if scenario.startswith("queue") else None
        scenario = tf_gym.load_scenario(shrunk(scenario), days)
        return tf_gym.compare(controllers, scenario=scenario, **options)

    make_env = tf_gym.make_sb3_vec_env
    monkeypatch.setattr(Session, "scenario", lambda _, scenario: shrunk(scenario))
    monkeypatch.setattr(leaderboard, "compare", compare)
    monkeypatch.setattr(ordinary_rl, "subprocess", SimpleNamespace(check_output=ship_ppo_instead))
    monkeypatch.setattr(tf_gym, "make_sb3_vec_env", lambda _, **options: make_env(4, **options))
    monkeypatch.setattr(PPO, "learn", lambda model, _: model)
    monkeypatch.setattr(page, "DOCS", shutil.copytree(page.DOCS, tmp_path / "docs"))
    return Session(workers=1, runs=tmp_path, share=0.001)


@pytest.mark.parametrize("part", results.PARTS)
def test_a_part_gives_the_published_rows_and_columns(part, session, request):
    if part in ("philly", "presets"):
        request.getfixturevalue("data_dir")
    found, published = results.PARTS[part](session), block(results.page_of(part), part)
    if part.startswith("leaderboard"):
        # Which rows are valid depends on the episodes.
        found, published = (
            "\n".join(f"{row[1:-1]} {'reads' in row[-1]}" for row in cells(table))
            for table in (found, published)
        )
    assert wording(found) == wording(published)


def test_the_headline_table_is_what_compare_reports(session):
    rows = {(row[0], row[1]): row for row in cells(results.PARTS["default"](session))}
    table = tf_gym.compare(["all-rack", "planner"], scenario=shrunk("default"), episodes=2)
    for one in table.itertuples():
        row = rows[one.placement, f"`{one.controller}`"]
        assert row[2] == "{:.3f} ({:.3f} to {:.3f})".format(one.edp_ratio, *one.edp_ci95)
        assert row[5] == f"{one.throughput_ratio:.3f}"


def test_only_a_whole_run_is_saved(session, monkeypatch, capsys):
    monkeypatch.setattr(sweeps, "_EPISODES", 1)
    monkeypatch.setitem(results.PARTS, "levers", lambda _: "A new table")
    plot = page.DOCS / "images" / "savings.png"
    plot.unlink()
    for share, saved in ("0.5", False), ("1", True):
        options = ["--only", "levers", "sweeps", "--workers", "1", "--share", share]
        monkeypatch.setattr(sys, "argv", ["results", *options])
        results.main()
        assert "A new table" in capsys.readouterr().out
        assert ("A new table" in block(results.page_of("levers"), "levers")) == saved
        assert plot.exists() == saved
