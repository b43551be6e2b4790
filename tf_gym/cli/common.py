"""Options and output that the commands share."""

import json
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from tf_gym.ids.registry import REGISTERED, entry_of
from tf_gym.scenario.loading import load_scenario, parse_assignments
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import InputError
from tf_gym.support.references import resolve
from tf_gym.support.text import one_line

ScenarioOption = Annotated[
    str | None,
    typer.Option(
        "--scenario", help="A preset's name or a TOML file. [default: default, or the id's own]"
    ),
]
TraceOption = Annotated[
    Path | None, typer.Option("--trace", help="A job trace to use instead of generated jobs.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Override a setting. Repeatable."),
]
SeedOption = Annotated[int, typer.Option("--seed", min=0, max=2**31 - 1, help="The random seed.")]
PlacementOption = Annotated[
    str | None,
    typer.Option(
        "--placement",
        help="tiresias, hived, whole-nodes, compacting, for a trace recorded, or module:function. "
        "[default: the id's own]",
    ),
]
ControllerOption = Annotated[
    str | None,
    typer.Option(help="A name, a run folder or module:factory. [default: dl-amcc, or the id's]"),
]
EngineOption = Annotated[
    str | None, typer.Option("--engine", help="exact, or averaged, which is faster.")
]
PickleOption = Annotated[
    bool, typer.Option("--allow-pickle", help="Load SB3's zips, which can run any code.")
]


def _registered(env: str | None) -> str | None:
    """An id. As for `gym.make`, "module:id" first imports the module that registers it."""
    module, _, env_id = (env or "").rpartition(":")
    if module:
        resolve(f"{module}:__name__", "module of the id")
    return env_id or env


EnvOption = Annotated[
    str | None,
    typer.Option(
        "--env",
        callback=_registered,
        help=f"{', '.join(REGISTERED)} or module:id. Each has its own defaults.",
    ),
]
MarkdownOption = Annotated[bool, typer.Option("--markdown", help="Print the table as Markdown.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document, nothing else.")]
IntoOption = Annotated[
    Path | None, typer.Option("--into", help="Add the result to this scenario file.")
]
WorkersOption = Annotated[
    int, typer.Option("--workers", min=1, max=1024, help="Processes on this machine.")
]
RayOption = Annotated[
    str | None, typer.Option("--ray", metavar="ADDRESS", help="Run on this Ray cluster.")
]
CredentialOption = Annotated[
    Path | None,
    typer.Option("--credential", help="A file with a secret that controller and agents share."),
]
CONTROL_ADDRESS = "127.0.0.1:7461"


def scenario_from(name: str | None, trace: Path | None, assignments: list[str] | None) -> Scenario:
    """The scenario that `--scenario`, `--trace` and `--set` describe."""
    return load_scenario(
        "default" if name is None else name, parse_assignments(assignments or []), trace
    )


def scenario_of_id(
    env: str | None,
    name: str | None,
    trace: Path | None,
    assignments: list[str] | None,
    engine: str | None = None,
) -> Scenario:
    """`scenario_from` under `--env` and `--engine`. With no name, it is that id's preset."""
    entry = entry_of(env)
    given = scenario_from(entry.scenario if name is None else name, trace, assignments)
    return entry.load_scenario(given, engine=engine)


def split_names(text: str, option: str) -> list[str]:
    """The distinct names in a comma-separated option."""
    names = list(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))
    if not names:
        raise InputError(f"{option} is empty. Give names separated by commas.")
    return names


def plain(value: object) -> Text:
    """Text that the terminal shows as it is: no markup, and control characters spelt out."""
    return Text("\n".join(map(one_line, str(value).split("\n"))))


def say(message: str, *, err: bool = False) -> None:
    """Prints a line of plain text."""
    Console(stderr=err, soft_wrap=True).print(plain(message))


def as_json(document: Mapping[str, Any]) -> str:
    """Strict JSON, with null for what is not a finite number."""
    return json.dumps(_strict(document), indent=2, allow_nan=False)


def print_json(document: Mapping[str, Any]) -> None:
    """Prints `as_json`."""
    print(as_json(document))


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Prints a table whose cells are never cut or read as markup."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in header:
        table.add_column(plain(title), no_wrap=True)
    for row in rows:
        table.add_row(*map(plain, row))
    Console(width=1000).print(table)


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """Shows progress on standard error. Yields a function that takes the share done.

    Whatever the work prints, as a user's controller may, goes there too and stays out of the JSON.
    """
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    tenths = 0
    bar = Progress(*columns, console=console, transient=True, disable=not sys.stderr.isatty())
    with redirect_stdout(sys.stderr), bar:
        task = bar.add_task(label, total=1.0)

        def report(share: float) -> None:
            nonlocal tenths
            bar.update(task, completed=share)
            # A log file cannot redraw a bar, so it gets a line for each tenth.
            if bar.disable and int(share * 10) > tenths:
                tenths = int(share * 10)
                say(f"{label}: {share:.0%}", err=True)

        yield report


def _strict(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return _strict(value.tolist())
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
