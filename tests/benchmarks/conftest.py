import re
import shutil
import sys

import pytest

from benchmarks import page


@pytest.fixture
def docs(tmp_path, monkeypatch):
    """A copy of the manual for a benchmark to write into, with no picture or generated block."""
    copy = shutil.copytree(page.DOCS, tmp_path / "docs", ignore=shutil.ignore_patterns("*.png"))
    for path in copy.glob("*.md"):
        text = re.sub(r"(?s)(<!-- (\S+) -->\n).*?(<!-- /\2 -->)", r"\1\3", path.read_text("utf-8"))
        path.write_text(text, "utf-8")
    monkeypatch.setattr(page, "DOCS", copy)
    return copy


@pytest.fixture
def run(docs, monkeypatch, capfd):
    """Calls a benchmark's `main` with options, and smaller constants. Returns what it printed."""

    def run_main(module, *options, **constants):
        monkeypatch.setattr(sys, "argv", [module.__name__, *map(str, options)])
        for name, value in constants.items():
            monkeypatch.setattr(module, name, value)
        try:
            module.main()
        except SystemExit as stop:
            if stop.code:
                raise
        return capfd.readouterr().out

    return run_main
