"""Whole commands, each at two sizes, in a process that has loaded all that they need."""

import contextlib
import io
import tempfile
from collections.abc import Iterator

from benchmarks.speed.bench import Bench, Row, Timer, timer_of
from tf_gym.cli.main import main

# Each command, the option that sets its size, and the smaller of its two sizes.
COMMANDS = [
    ("compare", "episodes", 8),
    ("compare --env ThunderfieldScheduler-v0 --controllers rule,ppo", "episodes", 2),
    ("leaderboard --controllers tuned,ppo", "episodes", 4),
    ("train ppo", "steps", 10_000),
    ("replay --engine averaged --schedulers hived --no-guesses", "jobs", 2),
    ("replay --engine averaged --schedulers hived --controllers static --caps 250", "jobs", 20),
    ("replay --nominal", "jobs", 500),
]


def command(line: str) -> Timer:
    """Runs `tf-gym` in silence, in a folder of its own."""

    def run() -> None:
        with contextlib.ExitStack() as stack:
            said = io.StringIO()
            stack.enter_context(
                contextlib.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
            )
            stack.enter_context(contextlib.redirect_stdout(said))
            stack.enter_context(contextlib.redirect_stderr(said))
            try:
                main(line.split())
            except SystemExit as stop:
                if stop.code:
                    raise RuntimeError(f"tf-gym {line} failed: {said.getvalue()}") from stop

    return timer_of(run)


def commands(bench: Bench) -> Iterator[Row]:
    """Ten times the work against the work. A tiny run takes only the quickest command."""
    for line, option, size in bench.size(COMMANDS, [(*COMMANDS[-1][:2], 2)]):
        small, large = (command(f"{line} --{option} {count}") for count in (size, 10 * size))
        # The first run loads modules and kernels.
        _, small_s, large_s = bench.seconds(small, small, large, rounds=1)
        title = f"`tf-gym {line} --{option} {10 * size}`"
        yield Row(title, large_s, f"`--{option} {size}`", small_s)
