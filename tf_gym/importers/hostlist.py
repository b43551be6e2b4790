"""Slurm's host lists, such as `gpu[01-04,07],login1`."""

import itertools
import math
import re

from tf_gym.support.errors import InputError

MAX_HOSTS = 65_536
MAX_NAME_CHARS = 255

_NAME = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*")


def expand(text: str) -> list[str]:
    """The hosts that a list names, in its order. Numbers keep their leading zeros.

    Raises:
        ValueError: The list is malformed, or names more than `MAX_HOSTS`.
    """
    if set(_BRACKETS.sub("", text)) & set("[]"):
        raise InputError(f"The host list {text[:80]!r} has an unmatched bracket. Write n[1-4,7].")
    hosts: list[str] = []
    for name in _NAME.findall(text):
        pieces = _BRACKETS.split(name)
        ranges = [[_range(item, text) for item in piece.split(",")] for piece in pieces[1::2]]
        count = math.prod(sum(len(numbers) for numbers, _ in group) for group in ranges[:64])
        if len(hosts) + count > MAX_HOSTS:
            raise InputError(
                f"The host list {text[:80]!r} is over the limit of {MAX_HOSTS:,} hosts. "
                "Check its ranges."
            )
        if len(ranges) > 64 or sum(map(len, pieces[::2])) > MAX_NAME_CHARS:
            raise InputError(f"The host name {name[:80]!r} is too long. Check the list.")
        choices = [[piece] for piece in pieces]
        choices[1::2] = [[f"{n:0{w}}" for numbers, w in group for n in numbers] for group in ranges]
        hosts.extend(map("".join, itertools.product(*choices)))
    return hosts


def _range(item: str, text: str) -> tuple[range, int]:
    match = _RANGE.fullmatch(item)
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise InputError(
            f"The host list {text[:80]!r} has the range {item[:40]!r}. Write low-high, in digits."
        )
    return range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])
