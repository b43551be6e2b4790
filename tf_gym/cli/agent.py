"""`tf-gym agent`."""

import math
import socket
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from tf_gym.cli import common
from tf_gym.support.errors import InputError


def agent(
    control: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where the controller listens.")
    ] = common.CONTROL_ADDRESS,
    credential: common.CredentialOption = None,
    apply: Annotated[
        bool, typer.Option("--apply", help="Set power limits. Without it, none is changed.")
    ] = False,
    min_limit_w: Annotated[
        float | None, typer.Option(help="The lowest limit that may be set.")
    ] = None,
    max_limit_w: Annotated[
        float | None, typer.Option(help="The highest. It is never above what was found.")
    ] = None,
    lease_s: Annotated[
        float, typer.Option(help="How long an order lasts unless it is renewed: 2 to 600.")
    ] = 5.0,
    host: Annotated[
        str | None, typer.Option(help="This node's name in the scenario. Default: its hostname.")
    ] = None,
    nic: Annotated[
        list[str] | None, typer.Option(help="A device that carries the jobs. Repeatable.")
    ] = None,
    state_dir: Annotated[
        Path | None, typer.Option(help="For the journal and the socket. As root: /run/tf-gym.")
    ] = None,
    job_group: Annotated[
        str | None, typer.Option(help="The Unix group whose jobs may attach.")
    ] = None,
    restore: Annotated[
        bool, typer.Option("--restore", help="Restore every limit, a prolog's too, and exit.")
    ] = False,
) -> None:
    """Report this node to `tf-gym control`, and carry out its orders."""
    from tf_gym.live import guard, transport
    from tf_gym.live.agent import AgentSettings, run_agent
    from tf_gym.live.gpus import Nvml
    from tf_gym.live.journal import PROLOG_FOLDER
    from tf_gym.live.limits import Bounds
    from tf_gym.live.nics import Nics
    from tf_gym.live.service_log import log, say
    from tf_gym.live.stopping import stop_on_signals
    from tf_gym.telemetry.messages import MAX_NAME, agent_folder

    folder, name = state_dir or agent_folder(), host or socket.gethostname()
    if restore:
        # In this order, since the agent may have lowered what a prolog set.
        count = sum(guard.restore(held) for held in (folder, folder / PROLOG_FOLDER))
        say(f"GPUs restored: {count}.")
        return
    secret = transport.read_credential(credential)
    address = transport.parse_address(control, secret)
    bounds = None
    if apply:
        if secret is None or min_limit_w is None:
            raise InputError(
                "--apply needs --min-limit-w, and --credential so that no other user can give "
                "orders. Add both, or drop --apply to set no limits."
            )
        bounds = Bounds(min_limit_w, math.inf if max_limit_w is None else max_limit_w)
        if not 0 < bounds.min_w <= bounds.max_w:
            raise InputError("--min-limit-w must be above 0, and no more than --max-limit-w.")
    elif min_limit_w is not None or max_limit_w is not None:
        log("--min-limit-w and --max-limit-w bound what --apply sets, and do nothing without it.")
    if job_group and secret is None:
        raise InputError("--job-group needs --credential, or any user could regroup those jobs.")
    if not 2 <= lease_s <= 600:
        raise InputError(f"--lease-s is {lease_s:g}. Choose from 2 to 600.")
    if len(name) > MAX_NAME or not name.isprintable():
        raise InputError(f"--host must be printable, and at most {MAX_NAME} characters.")
    nics, gpus = Nics(nic or []), None
    try:
        gpus = Nvml()
    except InputError as error:
        if apply:
            raise
        log(f"{error} Going on without power readings.")
    log(f"Agent for {name}, in {folder}. It {'may set' if apply else 'sets no'} limits.")
    settings = AgentSettings(name, folder, address, secret, bounds, lease_s, job_group)
    guarding = guard.guarded(folder, 2 * lease_s) if apply else nullcontext(lambda: None)
    with stop_on_signals() as stop, guarding as pulse:
        run_agent(settings, gpus, nics, stop, log, pulse)
