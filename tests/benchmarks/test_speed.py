import math

import pytest

from benchmarks.simgrid import reference
from benchmarks.speed import __main__ as speed
from benchmarks.speed.bench import ROOT, Bench, Row, call_in
from tf_gym.compiled.branchless import pick


@pytest.mark.parametrize("part", speed.PARTS)
def test_each_part_gives_rows_for_a_block_of_the_page(part):
    assert f"<!-- speed-{part} -->" in speed.PAGE.read_text(encoding="utf-8")
    if part == "simgrid" and reference.interpreter() is None:
        pytest.skip(reference.MISSING)
    older = ROOT if part in ("release", "training", "scoring") else None
    rows = list(speed.PARTS[part](Bench(tiny=True, older=older)))
    assert rows
    assert len({(row.title, row.against) for row in rows}) == len(rows)
    assert all(0 < row.ratio < math.inf for row in rows)


def test_the_page_gets_one_part_and_no_targets(tmp_path, monkeypatch, capsys):
    rows = [Row("Slow", 1234.5, "Quick", 0.0025, 4), Row("Lean", 2e-5, "Other", 1e-5, 4)]
    monkeypatch.setitem(speed.PARTS, "forks", lambda bench: rows)
    monkeypatch.setattr(speed, "PAGE", tmp_path / "page.md")
    others = "<!-- speed-scale -->\nkept\n<!-- /speed-scale -->\n"
    speed.PAGE.write_text(f"{others}<!-- speed-forks -->\nold\n<!-- /speed-forks -->\n")

    speed.main(["--only", "forks", "--write"])

    written, printed = speed.PAGE.read_text(encoding="utf-8"), capsys.readouterr().out
    assert written.startswith(others)
    assert "| Slow | 1,230 s | Quick | 2.5 ms | 494,000 |\n" in written
    assert "| Lean | 20 µs | Other | 10 µs | 2 |\n" in written
    assert speed.machine() in written
    assert "494,000 | at most 4: MISSED" in printed
    assert "| 2 | at most 4: met" in printed


def test_a_call_in_another_checkout_runs_that_checkouts_code(tmp_path):
    (folder := tmp_path / "tf_gym" / "compiled").mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    (folder / "branchless.py").write_text("def pick(*values): return 'older', values")
    assert call_in(tmp_path, pick, 1, 2) == ["older", [1, 2]]
