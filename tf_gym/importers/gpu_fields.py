"""What the tools that watch GPUs call power and activity, and which of their values are real."""

import re
from collections.abc import Iterable

import numpy as np

from tf_gym.importers.layout import simplify

MAX_POWER_W = 5000
# DCGM's "no value" is this for a 32-bit field, and larger for wider ones. Up to 15 more say why.
_BLANKS = (0x7FFFFFF0, 2**47, 0x7FFFFFFFFFFFFFF0)

_TOOL = "(?:dcgm(?:fi(?:dev|prof))?|nvidiasmi|nvml)?"
# Simplified names, the preferred first: a mean over the last second, then a momentary reading.
_POWER = [
    re.compile(rf"{_TOOL}(?:gpu)?(?:{names})(?:w|watts)?")
    for names in (
        "powerdraw|powerusage|boardpower",
        "powerdrawaverage|averagegraphicspackagepower|averagesocketpower",
        "power|pwr|socketpower|watts",
        "(?:powerdraw|powerusage|boardpower)instant|powinst|currentsocketgraphicspackagepower",
    )
]
# Any of these shows that a GPU computes. Memory's utilisation and the video engines' do not.
_ACTIVITY = re.compile(
    rf"{_TOOL}(?:"
    r"(?:gpu|sm|gfx|grengine|(?:pipe)?tensor)(?:util|utili[sz]ation|use|usage|load|busy|activ\w+)"
    r"|util|utili[sz]ation(?:gpu)?|sm|gputl|gract|smact|tenso"
    r")(?:pct|percent|percentage|ratio)?"
)
# The limit in force, which is the lowest of these, and the lowest limit that the board accepts.
_LIMITS = {
    "limit_w": re.compile(
        rf"{_TOOL}(?:gpu)?(?:(?:enforced)?power(?:mgmt|management)?(?:limit|cap)"
        r"|maxgraphicspackagepower|eplmt|pmlmt)(?:w|watts)?"
    ),
    "min_limit_w": re.compile(rf"{_TOOL}(?:powerminlimit|powermgmtlimitmin|pmmin)(?:w|watts)?"),
}
_RATIO = re.compile("ratio$|active$|^(?:gract|smact|tenso)$")


def power_rank(name: str) -> int | None:
    """How far down the list of a GPU's power fields a name comes, if it is one."""
    simple = simplify(name[:100])
    return next((rank for rank, form in enumerate(_POWER) if form.fullmatch(simple)), None)


def power_fields(names: Iterable[str]) -> list[str]:
    """The names that are of a GPU's power, the preferred first."""
    ranks = {name: rank for name in names if (rank := power_rank(name)) is not None}
    return sorted(ranks, key=ranks.__getitem__)


def is_activity(name: str) -> bool:
    """Whether a field tells how busy a GPU is."""
    return bool(_ACTIVITY.fullmatch(simplify(name[:100])))


def limit_kind(name: str) -> str | None:
    """Whether a field is a GPU's "limit_w", its "min_limit_w" or neither."""
    simple = simplify(name[:100])
    return next((kind for kind, form in _LIMITS.items() if form.fullmatch(simple)), None)


def goes_with_power(name: str) -> bool:
    """Whether a field is read beside a GPU's power."""
    return is_activity(name) or limit_kind(name) is not None


def as_watts(values: np.ndarray) -> np.ndarray:
    """Readings of power, with NaN where there is none and infinity where it is impossible."""
    blank = np.logical_or.reduce([(values >= b) & (values <= b + 15.0) for b in _BLANKS])
    # A spreadsheet rounds the wide blanks to a few digits.
    blank |= np.isclose(values[:, None], np.array(_BLANKS[1:], float), rtol=1e-2).any(axis=1)
    possible = np.where((values < 0) | (values > MAX_POWER_W), np.inf, values)
    return np.where(blank | (values == 0), np.nan, possible)


def as_percent(name: str, values: np.ndarray) -> np.ndarray:
    """Readings of activity in percent, with NaN where they are blank or impossible."""
    values = np.where((values >= 0) & (values <= 100), values, np.nan)
    if _RATIO.search(simplify(name)):
        # Whole percent, as nvidia-smi prints them: an idle GPU's counters tick a little.
        return np.where(values <= 1, np.round(values * 100), values)
    return values
