"""The `tf-gym import` group."""

import typer

from tf_gym.cli.import_telemetry import import_telemetry
from tf_gym.cli.import_topology import import_topology
from tf_gym.cli.import_trace import import_trace

app = typer.Typer(help="Read an operator's file and say what it holds.", no_args_is_help=True)
app.command("trace")(import_trace)
app.command("topology")(import_topology)
app.command("telemetry")(import_telemetry)
