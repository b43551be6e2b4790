"""Reads the generated tables of the docs, to compare a quick run with them."""

import re


def block(path, name):
    return re.search(rf"<!-- {name} -->(.*?)<!-- /{name} -->", path.read_text("utf-8"), re.S)[1]


def cells(markdown):
    """A table's header and rows."""
    lines = [line for line in markdown.splitlines() if line.startswith("| ")]
    return [line[2:-2].split(" | ") for line in lines if not line.startswith("| ---")]


def wording(markdown):
    """Its lines without their figures, in any order, since ranks depend on the figures."""
    return sorted(re.sub(r"[-+]?\d[\d.,]*", "#", markdown).strip().splitlines())
