"""Runs the manual's examples as they are printed."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from mypy import api as mypy

import tf_gym
from tf_gym.ids.registry import REGISTERED
from tf_gym.replays.schedulers import SCHEDULERS

ROOT = Path(__file__).parents[1]


def blocks(page, language="python"):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def test_each_own_idea_runs_in_workers_and_gives_the_serial_figures(monkeypatch):
    compared = []

    def twice(function):
        def call(*args, **options):
            spread, serial = function(*args, **options), function(*args, **options | {"workers": 1})
            compared.append((options["workers"], spread.equals(serial)))
            return spread

        return call

    for name in "compare", "replay":
        monkeypatch.setitem(vars(tf_gym), name, twice(getattr(tf_gym, name)))
    exec("\n".join(blocks("docs/own-idea.md")), {"__name__": "__main__"})
    assert compared == [(2, True)] * 7


def test_the_own_ideas_commands_run(cli, tmp_path, monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    (commands,) = blocks("docs/own-idea.md", "sh")
    assert [cli(*shlex.split(line)[1:]).code for line in commands.splitlines()] == [0, 0]


def test_the_environments_examples_run():
    pytest.importorskip("torch_geometric")
    exec("\n".join(blocks("docs/environment.md")), names := {})
    assert names["now"]["node"].x.shape[0] == names["fabric"]["node"].x.shape[0] == 8


def test_the_readmes_recipe_runs(capsys):
    recipe = blocks("README.md")[0]
    shorter = recipe.replace("200_000", "1500").replace('"tuned"}', '"tuned"}, episodes=10')
    assert len(shorter) > len(recipe)
    exec(shorter, {})
    assert "mine" in capsys.readouterr().out
    assert list(Path("runs/baselines").glob("all-rack-*"))


def test_an_id_is_one_folder_and_one_line(cli):
    task, entry, line, calm = blocks("docs/architecture.md")[:4]
    Path("frugal").mkdir()
    for name, text in ("task.py", task), ("__init__.py", entry), ("calm.py", calm):
        Path("frugal", name).write_text(text)
    Path("line.py").write_text(line)
    (commands,) = blocks("docs/architecture.md", "sh")
    try:
        trained, compared, plotted = (
            cli(*shlex.split(command.replace("Frugal", "line:Frugal"))[1:], "--json").json
            for command in commands.splitlines()
        )
        env = gym.make("Frugal-v0").unwrapped
        env.reset(seed=4)
        obs, reward, _, _, info = env.step(env.build_action(power=0.5))
        newest = dict(zip(env.node_features, env.split_observation(obs)[1][:, 0].T, strict=True))
    finally:
        REGISTERED.pop("Frugal-v0", None)
        gym.registry.pop("Frugal-v0", None)
    assert trained["trained_steps"] >= 2000
    assert json.loads(Path("runs/frugal/controller.json").read_text())["environment"] == "Frugal-v0"
    assert [row["controller"] for row in compared["rows"]] == ["calm", "runs/frugal"] * 2
    assert compared["rows"][0]["energy_per_work_ratio"] < 1
    assert Path(plotted["out"]).is_file()
    assert newest["headroom"] == pytest.approx(
        (newest["limit"] - newest["power"]).clip(0), abs=1e-6
    )
    assert reward == -info["energy_j"] / info["baseline_energy_j"]


def test_an_engine_and_a_scheduler_can_be_added(monkeypatch):
    engine, front, scheduler = blocks("docs/architecture.md")[4:]
    Path("roomy.py").write_text(engine)
    monkeypatch.setitem(SCHEDULERS, "lifo", None)
    exec(front + scheduler, names := {})

    works = []
    for env in names["RoomyEnv"](), gym.make("Thunderfield-v0").unwrapped:
        env.reset(seed=4)
        works.append(sum(env.step(env.noop_action())[4]["work_gpu_s"] for _ in range(20)))
    assert works[0] > 1.05 * works[1]

    Path("jobs.csv").write_text("submit_s,gpus,duration_s\n0,64,10\n1,64,10\n2,64,10\n")
    table = tf_gym.replay("lifo", scenario="small", trace="jobs.csv", nominal=True)
    assert table.attrs["per_job"].start_s.tolist() == [0, 20, 10]


def test_mypy_rejects_a_misspelt_field_in_a_kernel(monkeypatch):
    monkeypatch.chdir(ROOT)
    code = "from tf_gym.sim.state import World\ndef f(w: World) -> float: return w.job[0].rat"
    report, _, _ = mypy.run(
        [
            "--config-file=",
            "--no-site-packages",
            "--ignore-missing-imports",
            "--follow-imports=silent",
            "--cache-dir=/dev/null",
            "-c",
            code,
        ]
    )
    assert '"Job" has no attribute "rat"' in report


@pytest.mark.parametrize(
    ("script", "options", "row"),
    [
        ("train_sb3_ppo", ["--steps", "6000"], " new "),
        ("train_sb3_ppo", ["--steps", "2000", "--algo", "a2c"], " new "),
        ("train_lagrangian", ["--steps", "6000"], " new "),
        ("plan_with_forks", [], " planner "),
    ],
)
def test_a_script_in_agents_runs_on_public_names(script, options, row, monkeypatch, capsys):
    path = ROOT / "agents" / f"{script}.py"
    assert not re.search(r"\._[a-z]|tf_gym\.(?!sb3 )\w+\.\w+ import", path.read_text())
    monkeypatch.setattr(sys, "argv", [script, "--scenario", "small", "--episodes", "10", *options])
    runpy.run_path(str(path), run_name="__main__")
    assert row in capsys.readouterr().out


def test_every_link_in_the_manual_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```", "", page.read_text())
        ):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
                ]
                assert anchor in slugs, f"{page.name}: {path}#{anchor}"
