"""Which designs a run measures."""

from dataclasses import replace

from ...base.errors import BitStateError
from ...reference.blocks import GROUP
from ..records import cores
from ..records.cores import ALL_BANDS, CORES, Core, Weights
from .designs import ENCODER_BANDS, STORE_COLUMNS, Design

WIDTH, FFN_WIDTH = 2560, 6912  # BitNet 2B4T's, whose rows have one scale
SIZES = (4, 8, 16, 32, 64)
_QUICK = (
    Design(cores.INT8_SHARED, 32, GROUP, rows=8),
    Design(cores.BITSTATE, 16, GROUP, ENCODER_BANDS),
    Design(cores.LNS_DECODED, 16, GROUP, ENCODER_BANDS, rows=8),
    Design(cores.BITSTATE_SORTED, 4, GROUP, ENCODER_BANDS, rows=8),
)
_STRONGEST = (
    *_QUICK,
    Design(cores.INT8_SHARED, 32, WIDTH, rows=8),
    Design(cores.BITSTATE_SORTED, 16, WIDTH, ENCODER_BANDS, rows=32),
    Design(cores.INT8_SORTED, 16, WIDTH, rows=32),
    Design(cores.INT43_SORTED, 16, WIDTH, rows=32),
    Design(cores.INT8_SHARED, 32, FFN_WIDTH, rows=8),
    Design(cores.BITSTATE_SORTED, 32, FFN_WIDTH, ENCODER_BANDS, rows=32),
    Design(cores.INT8_SORTED, 32, FFN_WIDTH, rows=32),
    Design(cores.INT8_BOOTH, 16, GROUP, rows=4),
    Design(cores.LNS_TREE, 16, GROUP, rows=4),
)
_NARROW_SWEEP = ((8, 128), (16, 128), (32, 128), (16, 512), (16, 2048))  # lanes and span


def _named(core: Core, quick: bool) -> list[Design]:
    if core.is_array:
        return [design for design in _STRONGEST if design.core == core][: 1 if quick else None]
    has_floor = core.in_state_domain and core.weights is Weights.TERNARY
    return [
        Design(core, lanes, span, bands)
        for lanes, span in _NARROW_SWEEP[: 1 if quick else None]
        for bands in ((ALL_BANDS, ENCODER_BANDS) if has_floor else (ALL_BANDS,))
    ]


def chosen_designs(
    names: list[str] | None, lanes: list[int] | None, spans: list[int] | None, rows: list[int] | None, quick: bool
) -> list[Design]:
    """Each list that is given replaces that setting in every design. Only an array has rows."""
    if unknown := set(names or ()) - CORES.keys():
        raise BitStateError(f"unknown core {min(unknown)!r}: choose from {', '.join(CORES)}.")
    for flag, counts in (("--lanes", lanes), ("--rows", rows)):
        if not set(counts or ()) <= set(SIZES):
            raise BitStateError(f"{flag} must be 4, 8, 16, 32 or 64.")
    if any(span % GROUP or span > STORE_COLUMNS for span in spans or ()):
        raise BitStateError(f"--spans must be multiples of {GROUP}, up to {STORE_COLUMNS}.")
    usual = _QUICK if quick else _STRONGEST
    named = [design for core in CORES.values() if core.name in (names or ()) for design in _named(core, quick)]
    designs = (
        replace(design, lanes=own_lanes, span=span, rows=own_rows)
        for design in named or usual
        for own_lanes in lanes or [design.lanes]
        for span in spans or [design.span]
        for own_rows in (rows if rows and design.core.is_array else [design.rows])
    )
    return list(dict.fromkeys(designs))
