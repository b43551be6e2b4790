"""Shared code asks the registry, and never which id it has."""

import ast
from pathlib import Path

import pytest

import tf_gym
from tf_gym.ids.registry import REGISTERED

PACKAGE = Path(tf_gym.__file__).parent


def test_an_id_is_a_value_only_in_its_own_code_and_in_two_defaults():
    naming = {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and node.value in REGISTERED
    }
    own = ("ids/registry.py", "tasks/", "scheduler_env/", "envs/single.py", "envs/site.py")
    # The leaderboard's default id, and the id of cards from before there were two.
    defaults = {"cli/leaderboard.py", "controllers/weights.py"}
    assert {name for name in naming if not name.startswith(own)} == defaults


@pytest.mark.parametrize("command", ["compare", "plot", "dataset"])
def test_a_command_refuses_an_engine_that_the_id_lacks(cli, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli(command, "--env", "ThunderfieldScheduler-v0", "--engine", "exact")
    assert result.code == 2
    assert "only on the averaged engine" in result.err
