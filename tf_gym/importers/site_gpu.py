"""Gives a site the GPU that a file names, and warns wherever it is simulated as another."""

import warnings
from collections.abc import Sequence

from tf_gym.importers.gpu_names import board_limit_w, catalogue_name, one_type, remedy_for_unknown
from tf_gym.importers.site import assumed_keys, update_site
from tf_gym.importers.streams import PathLike
from tf_gym.scenario.catalogues import gpus_of
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.scenario import Scenario

_NAMES_SHOWN = 5


def adopt_gpu(
    path: PathLike | None, products: Sequence[str], source: str, *, overrule: bool = False
) -> None:
    """Sets `cluster.gpu` if a file names one known type. Warns of every GPU that the site lacks.

    Args:
        path: The site's file, which holds the rest of the import already. None only warns.
        products: The GPUs, as the file names them.
        source: The file's name.
        overrule: Whether to replace a type that is set. Slurm's names are too vague for that.
    """
    site = load_scenario(path or "default")
    found = one_type(products, gpus_of(site))
    if path and found:
        assumed = "cluster.gpu" in assumed_keys(site)
        # A site's own entry says more than the name of the GPU that it is like.
        replaces = assumed or (overrule and found not in _likenesses(site))
        # On a mixed site, `cluster.gpu` stands only for the racks that name none.
        by_rack = {rack.gpu for rack in site.cluster.layout}
        if replaces and None in by_rack and found not in by_rack:
            before = site.cluster.gpu
            site = update_site(path, {"cluster": {"gpu": found}}, source)
            if before in site.power.curves and before not in _types(site):
                _warn(
                    f"{path} now has {found} GPUs, so its power curve for the {before} is unused. "
                    "Run tf-gym calibrate power again."
                )
        limits_w = {board_limit_w(product) for product in products}
        is_open = found in _types(site) and found not in {*site.power.limit_w, *site.gpus}
        if is_open and len(limits_w) == 1 and None not in limits_w:
            board = {"power": {"limit_w": {found: limits_w.pop()}}}
            site = update_site(path, {}, source, guessed=board)
    _warn_of_strangers(site, path, products, source)


def _warn_of_strangers(
    site: Scenario, path: PathLike | None, products: Sequence[str], source: str
) -> None:
    names = {product: catalogue_name(product, gpus_of(site)) for product in products}
    types = _types(site)
    taken = f" {path} simulates {' and '.join(sorted(types))} GPUs." if path else ""
    if unknown := [product for product, name in names.items() if name is None]:
        _warn(
            f"{source} names {_listed(unknown)}, which the GPU catalogue lacks.{taken} "
            f"{remedy_for_unknown(unknown[0])}"
        )
    # Slurm's types seldom tell a PCIe board from the module of the same name.
    present = {None, *types, *_likenesses(site), *(name.removesuffix("-pcie") for name in types)}
    if path and (absent := [product for product, name in names.items() if name not in present]):
        _warn(
            f"{source} names {_listed(absent)}, but{taken} Set cluster.gpu, or each rack's gpu "
            "in cluster.racks."
        )


def _types(site: Scenario) -> set[str]:
    return {rack.gpu or site.cluster.gpu for rack in site.cluster.layout}


def _likenesses(site: Scenario) -> set[str | None]:
    return {site.gpus[name].like for name in _types(site) if name in site.gpus}


def _listed(products: Sequence[str]) -> str:
    more = f" and {len(products) - _NAMES_SHOWN:,} more" if products[_NAMES_SHOWN:] else ""
    return ", ".join(product[:60] for product in products[:_NAMES_SHOWN]) + more


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)
