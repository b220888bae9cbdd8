"""The hypothesis in hardware: each core is proved by simulation, and then synthesised against one cell library."""

import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...base import machine, storage
from ...base.background import in_parallel
from ...base.messages import progress
from ...reference.blocks import Array, unpack
from ..measure.capture import token_inputs, watch_inputs
from ..measure.rig import Rig
from ..records.cores import Shape
from ..records.kinds.hardware import BUFFER_BIT_UM2, STORED_COLUMNS, Hardware, HardwareRow, HardwareSettings
from ..rtl import cases, gate_proof, order, simulation, synthesis, tools
from ..rtl.cases import Case, Tally
from ..rtl.designs import Design

LAYER, ROWS = 10, 64  # of the model, and of each of that layer's matrices
CHIP_ROWS = 1024  # that share one store
PLAIN_BANK = 64  # activations
SAMPLED_COLUMNS = 1 << 18
_generating = threading.Lock()  # Amaranth has global state


class RealMatrix(NamedTuple):
    activations: Array
    trits: Array


def real_layer(rig: Rig) -> list[RealMatrix]:
    """One token's input to each matrix of a layer, with that matrix's first rows. The widest comes first."""
    found = []
    for name, x in dict(watch_inputs(rig, taken=1)).items():
        tensor = rig.model.tensors[name]
        if tensor.format and tensor.layer == min(LAYER, rig.model.setting("block_count") - 1):
            codes = unpack(next(rig.model.chunks(tensor, ROWS * len(x))), tensor.format)[0]
            found.append(RealMatrix(x, codes.reshape(-1, len(x)).view(np.int8) - 1))
    return sorted(found, key=lambda matrix: -len(matrix.activations))


def real_spans(inputs: dict[str, Array], span: int) -> Array:
    """As [span, column]. The inputs of one kind of matrix are brought to one size, and laid end to end."""
    found = []
    for own in inputs.values():
        sizes = np.sqrt(np.mean(np.square(own), axis=1, keepdims=True))
        joined = np.divide(own, sizes, out=np.zeros_like(own), where=sizes > 0)
        found += list(np.resize(joined, (max(1, joined.size // span), span)))
    spans = np.random.default_rng(0).permutation([own for own in found if own.any()])
    return spans[: SAMPLED_COLUMNS // span]


def _synthesised(name: str, generate: Callable[[], str], liberty: Path, folder: Path) -> synthesis.Synthesis:
    with _generating:
        rtlil = generate()
    return synthesis.synthesise(name, rtlil, liberty, folder)


class Stores(NamedTuple):
    area_um2: float
    critical_path_ns: float  # of a sorter; a plain store is read in order, so it can be pipelined at will
    proofs: list[Tally]


def _plain_store(design: Design, bank_um2: float) -> Stores:
    return Stores(bank_um2 * max(STORED_COLUMNS, design.span) / PLAIN_BANK, 0, [])


def _sorter(design: Design, codes: Array, liberty: Path, folder: Path) -> Stores:
    """It has a bank for each lane and span."""
    from ..rtl import stores  # it needs Amaranth

    bank = _synthesised("the sorter", lambda: stores.sorter_bank(design.span_beats, design.places), liberty, folder)
    banks = design.lanes * max(1, STORED_COLUMNS / design.span)
    proofs = [gate_proof.prove_sorter(design, gates, codes[:4], folder) for gates in (bank.gates, bank.mapped)]
    return Stores(banks * bank.area_um2, bank.critical_path_ns, proofs)


def _proof_of_whole(design: Design, checked: list[Case], folder: Path) -> Tally:
    from ..rtl import generator

    with _generating:
        core = generator.whole_core(design)
    return simulation.prove(design, simulation.verilog(design, core, folder), checked, folder)


class Material(NamedTuple):
    """What every design is measured with."""

    layer: list[RealMatrix]
    inputs: dict[str, Array]
    liberty: Path
    plain_bank_um2: float


def _row(design: Design, material: Material, folder: Path) -> HardwareRow:
    from ..rtl import generator

    real = real_spans(material.inputs, design.span)
    gaussian = np.random.default_rng(0).standard_normal(real.shape, np.float32)
    real_codes, gaussian_codes = (cases.rounded(design, spans).codes for spans in (real, gaussian))
    rows = max(4, design.rows_a_beat)
    in_whole_spans = real[: max(2, STORED_COLUMNS // design.span)].ravel()
    busy = cases.real_case(design, in_whole_spans, np.resize(material.layer[0].trits, (rows, in_whole_spans.size)))
    checked = [*cases.made_up_cases(design), *(cases.real_case(design, x, w[:rows]) for x, w in material.layer)]

    with _generating:
        datapath = generator.datapath_alone(design)
    made = synthesis.synthesise(design.name, datapath, material.liberty, folder)
    proofs = [gate_proof.prove(design, gates, [*checked, busy], folder) for gates in (made.gates, made.mapped)]
    if not design.core.is_array:
        proofs.append(_proof_of_whole(design, checked, folder))
    if design.core.shape is Shape.SORTED:
        stores = _sorter(design, real_codes, material.liberty, folder)
        buffer_um2 = BUFFER_BIT_UM2 * design.core.weights.value * design.span * CHIP_ROWS
    else:
        stores, buffer_um2 = _plain_store(design, material.plain_bank_um2), 0
    vectors, mismatches = np.sum([*proofs, *stores.proofs], axis=0).tolist()

    def rate(codes: Array, path_ns: float, area_um2: float) -> float:
        """G weights a second for each mm2."""
        return 1e6 * order.weights_a_cycle(design, codes) / path_ns / area_um2

    share_of_stores = (stores.area_um2 + buffer_um2) * design.rows_a_beat / CHIP_ROWS
    path_with_stores = max(made.critical_path_ns, stores.critical_path_ns)
    return HardwareRow(
        core=design.core.name,
        rows=design.rows_a_beat,
        lanes=design.lanes,
        span=design.span,
        bands=design.bands if design.core.in_state_domain else None,
        vectors=vectors,
        mismatches=mismatches,
        multipliers=synthesis.count_multipliers(datapath, folder),
        cells=made.cells,
        flip_flops=made.flip_flops,
        area_um2=made.area_um2,
        memory_area_um2=stores.area_um2,
        buffer_area_um2=buffer_um2,
        critical_path_ns=made.critical_path_ns,
        weights_per_cycle=order.weights_a_cycle(design, real_codes),
        gweights_per_s_mm2=rate(real_codes, made.critical_path_ns, made.area_um2),
        gweights_per_s_mm2_gaussian=rate(gaussian_codes, made.critical_path_ns, made.area_um2),
        gweights_per_s_mm2_with_memory=rate(real_codes, path_with_stores, made.area_um2 + share_of_stores),
        error=cases.rounding_error(design, real),
        error_gaussian=cases.rounding_error(design, gaussian),
        toggles_per_weight=gate_proof.toggles_a_weight(design, made.gates, busy, folder),
    )


def measure(rig: Rig, designs: list[Design], liberty: Path, quick: bool) -> Hardware:
    from ..rtl import stores

    layer, inputs = real_layer(rig), token_inputs(rig)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        bank = _synthesised("the store", lambda: stores.plain_bank(PLAIN_BANK), liberty, Path(scratch))
        material = Material(layer, inputs, liberty, bank.area_um2)

        def in_own_folder(design: Design) -> HardwareRow:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                return _row(design, material, Path(folder))

        with progress("simulating and synthesising", "designs", len(designs)) as advance:
            for row in in_parallel(in_own_folder, designs, machine.all_cores()):
                rows.append(row)
                advance(len(rows), len(designs))
    settings = HardwareSettings(quick, liberty.name, storage.digest(liberty.read_bytes()), tools.versions(), CHIP_ROWS)
    return Hardware(**rig.provenance(), settings=settings, rows=rows)


def emit(designs: list[Design], folder: Path) -> list[Path]:
    """Writes each core as Verilog, and replaces no file."""
    from ..rtl import generator

    paths = [folder / f"{design.name}.v" for design in designs]
    for path in paths:
        storage.require_absent(path)
    for design, path in zip(designs, paths, strict=True):
        with tempfile.TemporaryDirectory() as scratch, storage.new_file(path) as file:
            sources = [simulation.verilog(design, own, Path(scratch)) for own in generator.modules(design)]
            file.write_text("\n".join(sources))
    return paths
