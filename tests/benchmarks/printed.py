"""Reads figures out of what a benchmark prints."""

import re

_NUMBER = r"(?<![\w.])[-+]?(?:\d[\d,]*\.?\d*(?:e[-+]\d+)?|nan\b|inf\b)"


def figures(text, label):
    """For each line that holds `label`, the numbers after it."""
    after = [line.partition(label)[2] for line in text.splitlines() if label in line]
    assert after, f"No line holds {label!r}:\n{text}"
    return [[float(n.replace(",", "")) for n in re.findall(_NUMBER, rest)] for rest in after]


def row(text, label):
    """The numbers after `label`, which only one line may hold."""
    (numbers,) = figures(text, label)
    return numbers


def block(path, name):
    """What a benchmark wrote between a page's marks."""
    return path.read_text("utf-8").partition(f"<!-- {name} -->")[2].partition(f"<!-- /{name}")[0]
