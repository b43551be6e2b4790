"""The benchmarks that run whole commands, at a tiny size."""

import subprocess

import pytest

from benchmarks import importing, kills, same_episodes, soak
from tests.benchmarks.printed import figures, row


def test_importing(run):
    out = run(importing, "--scale", 0.01, FORMATS={"hosts": importing.FORMATS["table of hosts"]})
    rows, cpu_s, peak_gb, *_ = row(out, "| hosts |")
    assert rows == 80
    assert min(cpu_s, peak_gb) > 0
    first = next(limit for limit in importing.past_limits() if limit[0] == "host list")
    # A loaded machine must not fail it.
    out = run(importing, "--limits", past_limits=lambda: [first], MAX_REFUSAL_S=600)
    assert "| host list | yes |" in out


@pytest.mark.parametrize("name", importing.FORMATS)
def test_each_made_up_log_is_read_whole(name, cli, tmp_path):
    kind, lines, _, key = importing.FORMATS[name]
    log = importing.write(tmp_path / "log", lines(160))
    assert cli("import", kind, log, "--into", tmp_path / "site.toml", "--json").json[key] == 160


def test_kills(run):
    out = run(kills, "--kills", 1, CASES={"import": kills.CASES["import"]})
    assert "import: 1 stops lost nothing" in out


@pytest.mark.parametrize("name", ["train", "compare", "replay"])
def test_what_is_killed_runs_and_its_check_notices_damage(name, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(kills, "CONFIG", kills.CONFIG.replace("40000", "1"))
    monkeypatch.chdir(folder := kills.fresh(tmp_path))
    command, result, check = kills.CASES[name]
    assert cli(*command.split(), "--set", "control.episode_steps=8").code == 0
    (path,) = folder.glob(result)
    whole = path.read_bytes()
    assert check(folder, whole) == ("--resume" if name == "train" else "")
    path.write_bytes(whole[:-30])
    with pytest.raises((AssertionError, ValueError)):
        check(folder, whole)


def test_same_episodes(run):
    if subprocess.run("git cat-file -e HEAD:tf_gym", shell=True, cwd=same_episodes.ROOT).returncode:
        pytest.skip("needs a git checkout")
    out = run(same_episodes, "HEAD", "--against=HEAD", "--only=small-hived", "--timings=0")
    assert out.split() == ["small-hived", "same"]


def test_same_episodes_fails_on_a_difference(run, capfd):
    answers = iter([{"a": "1", "b": "2"}, {"a": "1", "b": "3"}, 2.0, 3.0])
    stand_ins = {"export": lambda _, folder: folder, "ask": lambda *_: next(answers)}
    with pytest.raises(SystemExit):
        run(same_episodes, "--timings=1", **stand_ins)
    printed = " ".join(capfd.readouterr().out.split())
    assert printed.startswith("a same b DIFFERENT A step takes 1.500 times")


def test_soak(run):
    out = run(soak, "--steps", 100, "--only", "small")
    assert [numbers[0] for numbers in figures(out, "small")] == [10] * 10
    assert out.count("none") == 10
