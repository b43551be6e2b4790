"""The catalogue's names for GPUs, from those that drivers, DCGM and Slurm's gres.conf give them."""

import re
from collections.abc import Collection, Iterable

from tf_gym.importers.cells import is_missing
from tf_gym.scenario.gpus import GPUS
from tf_gym.support.text import one_line

# Sites run words together, as in h100pcie or a10080gb. Any other letter or digit beside a model's
# name makes it another model: GH200, GB200, A4000, L40S.
_MODEL = re.compile(
    r"(?:^|[^a-z0-9])(?:nvidia|tesla)?((?:g?[bh]|[aklpv])\d\d0?s?)"
    r"(?=$|[^a-z0-9]|sxm|pci|nvl|hbm|[1-9]\d{1,2}g)"
)
# These boards have far lower power limits than the SXM modules of the same name.
_BOARD = re.compile(r"pci[-_]?e|nvl(?!ink)")
_SOLD_AS_MODULES = ("a100", "h100", "h200")
# GPUs that the catalogue lacks, and the entry with the same chip.
_RELATIVES = {
    "v100s": "v100",
    "a800": "a100",
    "l40": "l40s",
    "h800": "h100",
    "h100-nvl": "h100-pcie",
    "h200-nvl": "h200",
    "h200-pcie": "h200",
    "gb200": "b200",
}
# Boards that go by a catalogue entry's name, with the default limits of NVIDIA's data sheets.
_OTHER_LIMITS_W = {
    re.compile(r"a100.?pci.?e.?40g"): 250.0,
    re.compile(r"[pv]100.?sxm2"): 300.0,
    re.compile(r"v100.?sxm3"): 350.0,
}


def board_limit_w(product: str) -> float | None:
    """A product's default power limit, if it differs from that of its entry in the catalogue."""
    return next((w for name, w in _OTHER_LIMITS_W.items() if name.search(product.lower())), None)


def catalogue_name(product: str, known: Collection[str] = GPUS) -> str | None:
    """The name in `known` of a product such as "NVIDIA A100-SXM4-80GB", if it has one.

    A scenario's own GPU is found by its name, as "mi300x" is in "AMD Instinct MI300X".
    """
    if product.lower() in known:
        return product.lower()
    words = _words(product)
    own = [name for name in known if name not in GPUS and _words(name) in words]
    name = max(own, key=len) if own else _model(product)
    return name if name in known else None


def named_gpus(cells: Iterable[str]) -> list[str]:
    """The different products in a log's cells. A blank, a count or a bare "GPU" names none."""
    names = {one_line(cell.strip()) for cell in cells}
    return sorted(
        name for name in names if not is_missing(name) and re.search("[a-z]", _bare(name))
    )


def one_type(products: Iterable[str], known: Collection[str] = GPUS) -> str | None:
    """The name in `known` of these products, if they all have the same one."""
    types = {catalogue_name(product, known) for product in products}
    return types.pop() if len(types) == 1 else None


def remedy_for_unknown(product: str) -> str:
    """How to simulate a GPU that the catalogue lacks."""
    model = _model(product) or ""
    if like := _RELATIVES.get(model):
        return (
            f'Set cluster.gpu to its relative {like}, or add [gpus.{model}] with like = "{like}" '
            "and what differs."
        )
    return f"Set cluster.gpu to the nearest of {', '.join(GPUS)}, or add your own under [gpus]."


def _model(product: str) -> str | None:
    text = product.lower()
    models = _MODEL.findall(text)
    # A name may hold other codes of the same shape, such as a host's.
    model = next((name for name in models if name in GPUS or name in _RELATIVES), None)
    if model in _SOLD_AS_MODULES and (board := _BOARD.search(text)):
        return f"{model}-nvl" if board[0] == "nvl" and model != "a100" else f"{model}-pcie"
    return model


def _words(name: str) -> str:
    return f" {' '.join(re.findall('[a-z0-9]+', name.lower()))} "


def _bare(name: str) -> str:
    # Slurm adds sockets in brackets, as in gpu:8(S:0-1).
    return re.sub(r"gres|gpus?|\((?:s:|idx:|null)[^()]*\)", "", name.lower())
