"""The CSV of `nvidia-smi --query-gpu`, with or without its header and units, and others like it."""

import re
from collections.abc import Sequence

import numpy as np

from tf_gym.importers.cells import is_missing
from tf_gym.importers.columns import Table
from tf_gym.importers.gpu_fields import goes_with_power, is_activity, power_fields, power_rank
from tf_gym.importers.layout import Layout, find_header, first_rows, given_layout, simplify
from tf_gym.importers.streams import TextStream
from tf_gym.importers.tables import read_rows
from tf_gym.support.errors import InputError

SMI_COMMAND = (
    "nvidia-smi --query-gpu=timestamp,uuid,name,utilization.gpu,power.draw,enforced.power.limit,"
    "power.min_limit --format=csv --loop=10"
)

# Which GPU a row is of, and when. Each one's last names are rocm-smi's.
_ABOUT = {
    "uuid": ("gpu_uuid",),
    "index": (
        *("pci.bus_id", "gpu_bus_id", "serial", "gpu_serial", "gpu_index"),
        *("device", "gpu_id", "gpu"),
    ),
    "name": ("gpu_name", "model_name", "Card series"),
    "hostname": ("host", "node"),
    "timestamp": (),
}
_ABOUT_NAMES = {simplify(name) for key, others in _ABOUT.items() for name in (key, *others)}
_LOOKS = {
    "timestamp": re.compile(r"\d+[-/.]\d+[-/.]\d+[ T].*"),
    "uuid": re.compile(r"GPU-[0-9a-f-]+", re.IGNORECASE),
    "name": re.compile(r"(NVIDIA|Tesla|Quadro|GeForce|[AHV]100).*", re.IGNORECASE),
    "index": re.compile(r"[0-9a-f]+:[0-9a-f]{2}:[0-9a-f]{2}\.\d", re.IGNORECASE),
}
_WATTS = re.compile(r"[\d.,]+ ?W", re.IGNORECASE)


def read_nvidia_smi(stream: TextStream, columns: Sequence[str] | None) -> tuple[str, Table]:
    """Reads a log, and names its tool. Fields of readings keep the file's names."""
    layout = given_layout(stream, columns) if columns else _find_layout(stream)
    fields = [*power_fields(layout.header), *filter(goes_with_power, layout.header)]
    wanted = _ABOUT | dict.fromkeys(fields, ())
    required = power_fields(fields)[:1] or ["power.draw"]
    table = read_rows(stream, layout, wanted, required, mend=lambda row: None)
    if len(table) > 1 and not stream.ends_in_newline and _is_cut_off(table, layout):
        table.drop(np.arange(len(table)) == len(table) - 1, "cut-off last line")
    rocm = any("graphicspackage" in name for name in layout.names)
    return "rocm-smi" if rocm else "nvidia-smi", table


def _is_known(name: str) -> bool:
    return name in _ABOUT_NAMES or power_rank(name) is not None or is_activity(name)


def _find_layout(stream: TextStream) -> Layout:
    layout = find_header(stream, _is_known)
    if layout is None:
        return _guess_layout(stream)
    # Familiar words may just be part of a title, which is not as wide as the rows below it.
    below = first_rows(stream, layout.delimiter)[layout.skip :]
    fits = not any(below) or any(len(row) == len(layout.header) for row in below)
    words = layout.delimiter == " " and not all(map(_is_known, layout.names))
    if any("draw" in name for name in layout.names) or layout.spans or (fits and not words):
        return layout
    return _guess_layout(stream)


def _is_cut_off(table: Table, layout: Layout) -> bool:
    """Whether the last cell of the file lacks the unit or the decimals of those above it."""
    last = next((key for key, title in table.titles.items() if title == layout.header[-1]), None)
    if last is None:
        return False
    *above, cell = table.text(last)[-20:]
    endings = {re.sub(r"\d", "0", text.lstrip("0123456789")) for text in above}
    if cell.endswith(("]", ">")):
        return False
    if last in ("uuid", "name"):
        return cell not in above and any(text.startswith(cell) for text in above)
    return re.sub(r"\d", "0", cell.lstrip("0123456789")) not in endings


def _guess_layout(stream: TextStream) -> Layout:
    """Names the fields of a log without a header by what they look like.

    A percentage could be the GPU's, the memory's or the fan's, so none is taken as utilisation.
    """
    for delimiter in ";\t,":
        rows = first_rows(stream, delimiter)
        watts = [at for at, row in enumerate(rows) if any(map(_WATTS.fullmatch, row))]
        if watts and (len(rows[watts[0]]) > 1 or delimiter == ","):
            break
    else:
        raise InputError(
            f"{stream.path} has no header that names a GPU's power, and no values in watts. Name "
            f"its fields with --columns, or log with: {SMI_COMMAND}"
        )
    width = len(rows[watts[0]])
    fields = list(zip(*(row for row in rows if len(row) == width and any(row)), strict=True))
    whole = [at for at, row in enumerate(rows) if len(row) == width and any(row)]
    # Rows that are as wide as the data but hold no reading are titles.
    start = next(at for at in whole if at == watts[0] or any(c[:1] == "[" for c in rows[at]))
    fields = [cells[whole.index(start) :] for cells in fields]
    header = [_guess_field(cells) for cells in fields]
    draw = _draw_field(stream.path, fields)
    header[draw] = "power.draw"
    limits = [at for at, cells in enumerate(fields) if at != draw and _WATTS.fullmatch(cells[0])]
    # Of several, any could be the lowest, the default or the highest that the board accepts.
    if len(limits) == 1:
        header[limits[0]] = "power.limit"
    return Layout(header, start, delimiter)


def _guess_field(cells: Sequence[str]) -> str:
    for name, look in _LOOKS.items():
        if look.fullmatch(cells[0]):
            return name
    count = len(set(cells))
    cycles = count > 1 and all(cell == str(row % count) for row, cell in enumerate(cells))
    return "index" if cycles and (count < len(cells) or count <= 16) else "other"


def _draw_field(path: str, fields: Sequence[Sequence[str]]) -> int:
    """The one field in watts that is not a limit. Limits are whole numbers, and draws are not."""
    in_watts = [at for at, cells in enumerate(fields) if any(map(_WATTS.fullmatch, cells))]
    draws = [
        at
        for at in in_watts
        if any(re.search(r"[.,]0*[1-9]", cell) for cell in fields[at] if not is_missing(cell))
    ]
    if not draws:
        varying = [at for at in in_watts if len(set(fields[at])) > 1]
        draws = in_watts if len(in_watts) == 1 and (varying or len(fields[0]) < 10) else varying
    if len(draws) != 1:
        raise InputError(
            f"{path} has no header, and it is ambiguous which field is power.draw. "
            "Name its fields with --columns, as in --query-gpu."
        )
    return draws[0]
