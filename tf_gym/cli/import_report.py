"""What the importers and calibrators print when they finish."""

from collections.abc import Mapping
from pathlib import Path

from tf_gym.cli.common import say
from tf_gym.scenario.scenario import Scenario


def say_skipped(skipped: Mapping[str, int]) -> None:
    """Prints what was left out, a reason to a line."""
    for reason, count in skipped.items():
        say(f"Skipped {count:,}: {reason}")


def say_site(path: Path, scenario: Scenario) -> None:
    """Prints that a site's file has changed, and what in it is still a guess."""
    from tf_gym.importers.site import still_assumed

    say(f"Updated {path}.")
    if keys := still_assumed(scenario):
        say(f"Still assumed: {', '.join(keys)}")
