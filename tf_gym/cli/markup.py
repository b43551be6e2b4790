"""Tables for a paper. The first two columns are users' text, which must stay text."""

import re
from collections.abc import Sequence

from tf_gym.support.text import one_line

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these would be read as part of the line break before it.
    "[": "{[}",
    "*": "{*}",
}


def as_markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table in GitHub's Markdown."""
    lines = [
        [re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", _one_line(cell)) for cell in row]
        for row in (header, *rows)
    ]
    lines.insert(1, ["---"] * 2 + ["---:"] * (len(header) - 2))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def as_latex(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A `tabular` that needs no package."""
    first, *rest = (
        " & ".join(_one_line(cell).translate(str.maketrans(_LATEX)) for cell in row) + r" \\"
        for row in (header, *rows)
    )
    begin = rf"\begin{{tabular}}{{ll{'r' * (len(header) - 2)}}}"
    return "\n".join([begin, r"\hline", first, r"\hline", *rest, r"\hline", r"\end{tabular}"])


def _one_line(cell: str) -> str:
    return one_line(cell.replace("\n", " "))
