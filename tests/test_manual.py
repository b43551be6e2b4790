"""Runs the manual's examples as they are printed."""

import importlib
import json
import re
import runpy
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import pytest
from mypy import api as mypy

import tf_gym
from tests.tiny import tiny
from tf_gym.ids.registry import REGISTERED
from tf_gym.replays.schedulers import SCHEDULERS

ROOT = Path(__file__).parents[1]
FEW_EPISODES = {"episodes": 2}
# The last value of an option wins.
TINY_OPTIONS = {
    "compare": "--episodes 2 --workers 1",
    "leaderboard": "--episodes 2",
    "plot": "--scenario small",
    "agents/train_sb3_ppo.py": "--scenario small --steps 2000",
    "agents/train_scheduler.py": "--steps 4096 --episodes 1",
}
# CI itself installs the package and runs three of these. tests/importers/test_guide.py runs the
# commands of `make site`, which are those of the operators' tutorial.
RUN_ELSEWHERE = {"pip install .", "make lint", "make docs", "make test", "make site"}


def blocks(page, language="python"):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.fixture
def follow(cli, capsys, monkeypatch):
    """Runs a page's programs and commands in order, at a tiny size. Returns what they print."""
    compare = tf_gym.compare
    monkeypatch.setitem(
        vars(tf_gym), "compare", lambda *rows, **options: compare(*rows, **options | FEW_EPISODES)
    )

    def run(program, *args):
        if program == "tf-gym":
            result = cli(*args, *TINY_OPTIONS.get(args[0], "").split())
            assert result.code == 0, result.err
            print(result.out)
        elif program == "python":
            monkeypatch.setattr(sys, "argv", [*args, *TINY_OPTIONS[args[0]].split()])
            runpy.run_path(str(ROOT / args[0]), run_name="__main__")
        elif program == "tensorboard":
            assert list(Path(args[-1]).rglob("events.out.*"))
        elif " ".join([program, *args]) not in RUN_ELSEWHERE:
            assert program == "make", f"No test runs {program}."
            dry = ["make", "-nsC", ROOT, "-o", ".venv/installed", "VENV=.venv", "ARGS=", *args]
            recipe = subprocess.check_output(dry, text=True).replace(".venv/bin/", "")
            run(*shlex.split(recipe.replace("\\\n", "")))

    def follow_page(page, commands=True):
        names, printed = {"__name__": "__main__"}, ""
        for language, block in re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / page).read_text()):
            if language == "python":
                exec(tiny(block), names)
                printed += capsys.readouterr().out
            elif language == "sh" and commands:
                for line in block.replace("\\\n", "").splitlines():
                    run(*shlex.split(line, comments=True))
                    printed += capsys.readouterr().out
        return printed

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The episodes come from only")
        yield follow_page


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
    exec("\n".join(blocks("docs/site.md")), names)
    assert 0 < names["info"]["site_power_w"] <= names["info"]["site_cap_w"]


def test_the_schedulers_examples_run(follow):
    text = follow("docs/scheduler.md", commands=False)
    assert text.count("mine") == 2


def test_the_readmes_programs_and_commands_run(follow):
    assert "mine" in follow("README.md")
    assert list(Path("runs/baselines").glob("all-rack-*"))


def test_the_tutorial_leads_from_a_first_step_to_the_leaderboard(follow):
    printed = follow("docs/tutorial.md")
    assert printed.startswith("-1.0\n")
    by_rack, half_power = map(float, re.findall(r"(?:by rack|half power): (.*)", printed))
    assert by_rack < 1 < half_power
    mine = json.loads(Path("result.json").read_text())["rows"][-1]
    assert (mine["controller"], mine["runs"]) == ("mine", 3)
    assert mine["rank"]


def test_the_api_page_has_every_public_name():
    public = {
        f"{module}.{name}"
        for module in ("tf_gym", "tf_gym.sb3", "tf_gym.runtime")
        for name in importlib.import_module(module).__all__
    }
    shown = re.findall(r"^::: (.*)", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert set(shown) == public - {"tf_gym.__version__"}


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
    assert '"SimJob" has no attribute "rat"' in report


@pytest.mark.parametrize(
    ("script", "options", "row"),
    [
        ("train_sb3_ppo", ["--steps", "2000", "--algo", "a2c"], " new "),
        ("train_lagrangian", ["--steps", "6000"], " new "),
        ("train_graph_ppo", ["--steps", "512", "--episodes", "2"], " new "),
        ("train_cleanrl_ppo", ["--steps", "512", "--groups", "4", "--episodes", "2"], " new "),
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
