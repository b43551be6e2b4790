"""Figures as a reader wants them: rounded to what is known, with their units."""

import math

# A share that would print as 0.0%.
NOTHING = 5e-4


def figure(value: float) -> str:
    """Three significant digits, and never an exponent: no more is known."""
    if abs(value) < 5e-5:
        return "0"
    value = float(f"{value:.3g}")
    places = min(4, 2 - math.floor(math.log10(abs(value))))
    text = f"{value:,.{max(0, places)}f}".replace("-", "−")
    return text.rstrip("0").rstrip(".") if "." in text else text


def percent(share: float, signed: bool = False) -> str:
    """A share, to a tenth of a point."""
    if abs(share) < NOTHING:
        return "0.0%"
    return f"{share:{'+' if signed else ''}.1%}".replace("-", "−")


def span(time_s: float) -> str:
    """A time in the largest unit of which it has two."""
    units = ((86_400, "days"), (3_600, "hours"), (60, "min"))
    unit_s, unit = next((pair for pair in units if abs(time_s) >= 2 * pair[0]), (1, "s"))
    return f"{round(time_s / unit_s, 1) + 0.0:,g} {unit}".replace("-", "−")


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "2 jobs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
