"""`tf-gym control` and `tf-gym demo`."""

import itertools
import json
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from tf_gym.cli import common
from tf_gym.scenario.loading import load_scenario, parse_assignments
from tf_gym.support.errors import InputError
from tf_gym.support.text import one_line

_METRICS_PORT = 9461
# How long a controller has to return after Ctrl-C or SIGTERM. Its orders then end with their lease.
_GRACE_S = 3

ControllerOption = Annotated[
    str | None,
    typer.Option(
        help="A name, a run folder or module:factory, as for compare. "
        "[default: dl-amcc-live, or the id's own]"
    ),
]


def control(
    scenario: Annotated[
        str | None, typer.Option(help="A TOML file that describes the cluster, or a preset.")
    ] = None,
    controller: ControllerOption = None,
    policy: Annotated[
        Path | None, typer.Option(help="Rules that set the limits. The controller only regroups.")
    ] = None,
    apply: Annotated[
        bool, typer.Option("--apply", help="Send orders. Without it, only watch and log.")
    ] = False,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Off loopback it needs --credential.")
    ] = common.CONTROL_ADDRESS,
    credential: common.CredentialOption = None,
    uplinks: Annotated[
        Path | None, typer.Option(help="A TOML file that lists the uplinks' counters.")
    ] = None,
    record: Annotated[
        Path | None, typer.Option(help="Keep every reading in this new .jsonl or .jsonl.gz file.")
    ] = None,
    recording: Annotated[
        Path | None, typer.Option(help="Decide on a recording, and not on a cluster.")
    ] = None,
    metrics_port: Annotated[
        int, typer.Option(min=0, max=65535, help="For Prometheus, on loopback. 0 for none.")
    ] = _METRICS_PORT,
    steps: Annotated[int | None, typer.Option(min=1, help="Stop after so many.")] = None,
    assignments: common.SetOption = None,
    env: common.EnvOption = None,
    allow_pickle: common.PickleOption = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a line of JSON for each step.")
    ] = False,
) -> None:
    """Run a controller on real jobs, through each node's agent."""
    from tf_gym.cluster.fabric import build_fabric
    from tf_gym.ids.registry import entry_of
    from tf_gym.live import service_log, step_log, transport
    from tf_gym.live.control import Loop, Step
    from tf_gym.live.deciding import Decider
    from tf_gym.live.metrics import Metrics, serving
    from tf_gym.live.recording import Recorder, read_recording
    from tf_gym.live.stopping import stop_on_signals
    from tf_gym.live.uplinks import Counters
    from tf_gym.scenario.policy import load_policy
    from tf_gym.support.files import refuse_overwrite

    for_a_cluster = {
        "--apply": apply,
        "--record": record,
        "--uplinks": uplinks,
        "--credential": credential,
        "--listen": listen != common.CONTROL_ADDRESS,
        "--metrics-port": metrics_port not in (0, _METRICS_PORT),
    }
    if recording and (unused := [name for name, given in for_a_cluster.items() if given]):
        raise InputError(f"--recording only reads its file. Drop {' and '.join(unused)}.")
    secret = transport.read_credential(credential)
    address = transport.parse_address(listen, secret)
    if apply and not scenario:
        raise InputError("--apply needs --scenario, so that orders fit your cluster.")
    if record:
        refuse_overwrite(record)
    recorded, surveys = read_recording(recording) if recording else ({}, iter(()))
    entry, warn = entry_of(env), service_log.once(service_log.log)
    site = entry.load_scenario(
        load_scenario(scenario or recorded or entry.scenario, parse_assignments(assignments or []))
    )
    rules = load_policy(policy) if policy else None
    hosts, metrics = build_fabric(site.cluster).hosts, Metrics(site.cluster)
    # On a recording the lines are the result. On a cluster, control matters more than its log.
    say = _print_line if recording else service_log.say
    narrator = step_log.Narrator(hosts, say)
    with ExitStack() as held:
        counters = held.enter_context(closing(Counters(uplinks, site.cluster, warn)))
        decider = Decider(site, controller or entry.live, env, allow_pickle, warn, rules)
        taken: Iterator[Step] = (Step(n, decider.decide(s)) for n, s in enumerate(surveys, 1))
        if not recording:
            line = held.enter_context(transport.listen(address, secret))
            if metrics_port:
                held.enter_context(serving(metrics, metrics_port))
            loop = Loop(site, line, decider, counters, apply, warn)
            stop = held.enter_context(stop_on_signals(_GRACE_S))
            taken = held.enter_context(closing(loop.steps(stop)))
            doing = "sends orders" if apply else "only watches: add --apply to act"
            service_log.log(f"Listening on {transport.bound_address(line)}. It {doing}.")
        recorder = held.enter_context(closing(Recorder(record, site, warn))) if record else None
        for step in itertools.islice(taken, steps):
            metrics.step = step
            if recorder:
                recorder.add(step.decision.survey)
            if as_json:
                say(json.dumps(step_log.as_values(step, hosts)))
            else:
                narrator.tell(step)


def _print_line(text: str) -> None:
    print(one_line(text), flush=True)


def demo(
    seconds: Annotated[int, typer.Option(min=6, max=600, help="How long the job trains.")] = 24,
    controller: Annotated[str, typer.Option(help="As for control.")] = "dl-amcc-live",
) -> None:
    """Watch a controller run a real DDP job on this machine. It needs no GPU and no root."""
    from tf_gym.live.demo import run_demo

    if not run_demo(seconds, controller, common.say):
        raise typer.Exit(1)
