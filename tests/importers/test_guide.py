"""Runs the commands of docs/your-cluster.md, and holds the page to what they print."""

import csv
import re
import shlex
import shutil
from pathlib import Path

from tf_gym.scenario.policy import load_policy

DOCS = Path(__file__).parents[2] / "docs"


def test_the_guide_leads_from_four_files_to_an_answer(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DOCS / "examples", tmp_path / "site"))
    page = (DOCS / "your-cluster.md").read_text(encoding="utf-8")
    printed = ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "sh":
            program, *args = shlex.split(block.replace("\\\n", ""))
            result = cli(*args)
            assert (program, result.code) == ("tf-gym", 0), result.err
            assert "Warning" not in result.err
            printed = result.out
        elif language == "bash":
            # These are for a real node. The lines for Slurm's scripts must be those advised.
            assert all(line in printed for line in re.findall(r".*\|\| true", block))
        else:
            shown = Path("site.toml").read_text() if language == "toml" else printed
            assert set(block.splitlines()) <= set(shown.splitlines())

    assert "What to do: Apply the rules in policy.toml." in printed
    assert "The cap is held" in printed
    with open("who-pays.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    controllers = {"static", "cap-200", "cap-250", "cap-300", "site-cap", "policy-out"}
    assert {row["controller"] for row in rows} == controllers
    assert {row["tenant"] for row in rows} == {"assistant", "language", "speech", "vision"}
    assert "Apply the rules in policy.toml" in Path("report.html").read_text(encoding="utf-8")
    policy = load_policy("policy.toml")
    assert policy.rule_for("assistant", "serve", "high", 4).limit_w is None
    assert policy.rule_for("a newcomer", "train", "normal", 8).limit_w < 400
    assert load_policy("rules.toml").rule_for(qos="low").pause == "first"


def test_make_site_runs_the_guides_commands():
    def commands(text, program):
        lines = re.findall(rf"{re.escape(program)} ([^;\n]*)", text.replace("\\\n", ""))
        return [line.replace("$(ARGS)", "").split() for line in lines]

    page = (DOCS / "your-cluster.md").read_text(encoding="utf-8")
    guide = commands("".join(re.findall(r"```sh(.*?)```", page, re.DOTALL)), "tf-gym")
    assert len(guide) == 5
    assert commands((DOCS.parent / "Makefile").read_text(), '"$$tf_gym"') == guide
