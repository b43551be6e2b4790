"""Savings against oversubscription and against burst share."""

from matplotlib.figure import Figure

from benchmarks import page
from benchmarks.results.playing import LEARNED, Session, edp, pooled

_NAMES = ("tuned", *LEARNED, "oracle")
_EPISODES = 16


def sweeps(session: Session) -> str:
    """Varies the uplinks, then the gradients' size, under Tiresias."""
    # `default` has 400 Gb/s of NICs under each rack uplink and 1,600 under each pod uplink.
    uplinks = {
        1600 / gbps: {"cluster": {"pod_uplink_gbps": gbps, "rack_uplink_gbps": min(gbps, 400)}}
        for gbps in (1600, 400, 200, 100)
    }
    gradients = {scale: {"workload": {"communication_scale": scale}} for scale in (0.17, 0.5, 1, 2)}
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for axes, scenarios in ((left, uplinks), (right, gradients)):
        played = [session.play(s, _NAMES, _EPISODES, ("tiresias",)) for s in scenarios.values()]
        bursts = [pooled(t["tiresias", "static"], "waited_gpu_s", "held_gpu_s") for t in played]
        for name in _NAMES:
            savings = [100 * (1 - edp(tables, "tiresias", name)) for tables in played]
            axes.plot(list(scenarios) if axes is left else bursts, savings, "o-", label=name)
        axes.grid(alpha=0.3)
    left.set(xscale="log", xlabel="Oversubscription between pods", ylabel="EDP saved, %")
    left.set_xticks(list(uplinks), [f"{ratio:g}:1" for ratio in uplinks])
    left.minorticks_off()
    left.legend()
    right.set(xlabel="Burst share without control")
    if session.share == 1:
        page.save(figure, "savings")
    return "![EDP saved against oversubscription and burst share](images/savings.png)"
