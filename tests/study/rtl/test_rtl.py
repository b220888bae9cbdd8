"""The hardware cores. Tests marked `rtl` need the tools that .ci/run installs."""

import functools
import re
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs
from samples import gaussian

from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.reference import lns8
from ggml_bitstate.study.experiments import hardware
from ggml_bitstate.study.measure.rig import Rig
from ggml_bitstate.study.records.cores import (
    BITSTATE,
    BITSTATE_COLUMN,
    BITSTATE_SORTED,
    CORES,
    INT8,
    INT8_SORTED,
    LNS_MAC,
    Sums,
)
from ggml_bitstate.study.rtl import cases, gate_proof, order, simulation, synthesis, tools
from ggml_bitstate.study.rtl.choices import chosen_designs
from ggml_bitstate.study.rtl.designs import Design

rtl = pytest.mark.rtl
SMALLEST = {name: Design(core, 4, 128, rows=4 if core.is_array else 1) for name, core in CORES.items()}
SORTED = Design(BITSTATE_SORTED, 8, 256, 8, rows=8)
NARROW = [design for design in SMALLEST.values() if not design.core.is_array]
OTHER_SETTINGS = [Design(INT8, 64, 256), Design(BITSTATE, 32, 128, 8), Design(BITSTATE, 4, 512)]


def each(designs):
    return pytest.mark.parametrize("design", designs, ids=lambda design: design.name)


@pytest.fixture(scope="module")
def generator():
    from ggml_bitstate.study.rtl import generator

    return generator


@pytest.fixture(scope="module")
def layer(built):
    return hardware.real_layer(Rig(built, resolve("demo"), 2))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One for all, so that the gate simulator is compiled once."""
    return tmp_path_factory.mktemp("gates")


@pytest.fixture(scope="module")
def synthesised(generator, folder):
    def of(design):
        return synthesis.synthesise(design.name, generator.datapath_alone(design), tools.DEFAULT_LIBERTY, folder)

    return functools.cache(of)


def all_cases(design, layer):
    real = [cases.real_case(design, x, trits[: max(4, design.rows_a_beat)]) for x, trits in layer]
    return [*cases.made_up_cases(design), *real]


def source_of(design, generator, folder):
    return simulation.verilog(design, generator.whole_core(design), folder)


def with_a_fault(gates):
    """One exclusive or, in the middle of the design, becomes an or."""
    names = [name for name, cell in gates.cells.items() if cell.type == "$_XOR_"]
    name = names[len(names) // 2]
    return structs.replace(gates, cells=gates.cells | {name: structs.replace(gates.cells[name], type="$_OR_")})


@rtl
@each([*NARROW, *OTHER_SETTINGS])
def test_each_narrow_core_is_exact_with_its_store_and_handshake(design, generator, layer, tmp_path):
    source = source_of(design, generator, tmp_path)
    proof = simulation.prove(design, source, all_cases(design, layer), tmp_path)
    assert len(layer) == 7 and proof.vectors > 500 and proof.mismatches == 0
    assert "/" not in source.partition("*/")[2]  # no path of ours, and no divider


@rtl
def test_a_fault_in_the_verilog_is_caught(generator, tmp_path):
    design = SMALLEST["bitstate"]
    source = source_of(design, generator, tmp_path)
    gates = list(re.finditer(r"(?<= )\^(?= )", source))
    at = gates[len(gates) // 2].start()
    faulty = f"{source[:at]}|{source[at + 1 :]}"
    assert simulation.prove(design, faulty, list(cases.made_up_cases(design)), tmp_path).mismatches > 0


@rtl
@each([*SMALLEST.values(), SORTED])
def test_each_datapath_is_exact_before_and_after_mapping(design, generator, synthesised, layer, folder):
    made, checked = synthesised(design), all_cases(design, layer)
    for gates in (made.gates, made.mapped):
        proof = gate_proof.prove(design, gates, checked, folder)
        assert proof.vectors > 200 and proof.mismatches == 0
    assert gate_proof.prove(design, with_a_fault(made.gates), checked, folder).mismatches > 0
    assert synthesis.count_multipliers(generator.datapath_alone(design), folder) == 4 * design.core.multiplies


@rtl
@each([SORTED, Design(INT8_SORTED, 8, 256, rows=4)])
def test_the_sorter_lists_the_columns_in_the_order_that_is_priced(design, generator, folder):
    bank = synthesis.synthesise("", generator.modules(design)[1], tools.DEFAULT_LIBERTY, folder)
    codes = cases.rounded(design, gaussian(3, design.span)).codes
    for gates in (bank.gates, bank.mapped):
        proof = gate_proof.prove_sorter(design, gates, codes, folder)
        assert proof.vectors > 3 * design.places and proof.mismatches == 0
    column = bank.gates.ports["found_column"]
    crossed = bank.gates.ports | {"found_column": structs.replace(column, bits=column.bits[::-1])}
    assert gate_proof.prove_sorter(design, structs.replace(bank.gates, ports=crossed), codes, folder).mismatches > 0


@rtl
def test_a_multiplier_would_be_invisible_after_synthesis(generator, tmp_path):
    rtlil = generator.datapath_alone(SMALLEST["int8-mac"])
    assert "\n0 objects." in tools.yosys("", tmp_path, rtlil, "synth -noabc", "select -count t:$mul t:$macc")


@rtl
def test_no_flip_flop_is_left_to_drive_a_whole_core(synthesised):
    assert 1 < synthesised(SMALLEST[BITSTATE_COLUMN.name]).critical_path_ns < 4


@rtl
def test_toggles_follow_the_work(synthesised, folder):
    design = SMALLEST["int8"]
    gates = synthesised(design).gates
    busy = cases.real_case(design, gaussian(256), np.random.default_rng(0).integers(-1, 2, (4, 256), np.int8))
    idle = replace(busy, x=0 * busy.x, w=0 * busy.w)
    assert gate_proof.toggles_a_weight(design, gates, idle, folder) < 0.2  # only the flags that end a span
    assert 10 < gate_proof.toggles_a_weight(design, gates, busy, folder) < len(gates.cells) / design.lanes


@rtl
def test_the_command_its_record_and_the_report(bitstate, built, tmp_path):
    cores = "int8-shared,bitstate-sorted"
    command = ("rtl", "demo", "--quick", "--cores", cores, "--lanes", 4, "--rows", 4, "--emit", "verilog")
    rival, ours = rows = bitstate.json(*command)
    assert [(row["core"], row["rows"], row["bands"]) for row in rows] == [
        ("int8-shared", 4, None),
        ("bitstate-sorted", 4, 8),
    ]
    assert all(row["vectors"] > 500 and row["mismatches"] == 0 and row["cells"] > row["flip_flops"] > 0 for row in rows)
    assert (rival["weights_per_cycle"], rival["buffer_area_um2"]) == (16, 0) and ours["weights_per_cycle"] < 8
    assert ours["buffer_area_um2"] > 0 and ours["memory_area_um2"] > rival["memory_area_um2"]
    assert all(row["gweights_per_s_mm2_with_memory"] < row["gweights_per_s_mm2"] for row in rows)
    assert (rival["error_gaussian"], ours["error_gaussian"]) == pytest.approx((0.006, 0.024), abs=0.001)

    emitted = tmp_path / "verilog/bitstate_sorted_r4_l4_s128_b8.v"
    assert re.findall(r"(?m)^module (\w+)", emitted.read_text()) == [emitted.stem, "sorter_d32_p64"]
    tools.run("", tmp_path, "verilator", "--lint-only", "-Wno-lint", "-Wno-fatal", emitted)
    assert "exists already" in bitstate.refuses(*command)
    bitstate.ok("report")
    report = "".join((tmp_path / f"results/tables/{name}.md").read_text() for name in ("verdicts", "plots"))
    assert all(part in report for part in ("loses with ternary weights", "cannot show", "1-rtl.png"))
    assert "proxy for power" in (tmp_path / "results/tables/rtl.md").read_text()


def test_a_sorted_core_waits_for_its_fullest_bank_and_for_every_place():
    design = Design(INT8_SORTED, 4, 128, rows=8)
    spread_evenly, in_one_bank = np.full(128, 5, np.uint8), np.resize(np.array([5, 0, 0, 0], np.uint8), 128)
    for codes in (spread_evenly, in_one_bank):
        assert order.weights_a_cycle(design, codes[None]) == 8 * 128 / (32 + 126)
    assert order.weights_a_cycle(design, np.zeros((1, 128), np.uint8)) == 8 * 128 / 127


def test_the_default_run_has_the_briefs_own_core_and_a_rival_for_each():
    designs = chosen_designs(None, None, None, None, quick=False)
    assert [design.core for design in designs if not design.core.is_array] == [BITSTATE]
    rivalled = {(design.core.weights, design.span) for design in designs if design.core.is_int8}
    assert rivalled == {(design.core.weights, design.span) for design in designs}
    assert {d.core.name for d in designs if d.core.sums is Sums.PHASES} == {"bitstate", "bitstate-sorted"}
    named = chosen_designs(["int8", "int8-shared"], [4], None, [16], quick=True)
    assert [design.name for design in named] == ["int8_l4_s128", "int8_shared_r16_l4_s128"]


def test_heavy_tails_favour_the_logarithm():
    heavy = np.random.default_rng(0).standard_t(2, (8, 2560)).astype(np.float32)
    ours, rival = Design(BITSTATE_SORTED, 4, 2560, 8), Design(INT8_SORTED, 4, 2560)
    assert cases.rounding_error(ours, gaussian(8, 2560)) > 2.5 * cases.rounding_error(rival, gaussian(8, 2560))
    assert cases.rounding_error(ours, heavy) < cases.rounding_error(rival, heavy)


def test_missing_tools_and_bad_settings_are_named(bitstate, tmp_path):
    assert "apt install yosys verilator make opensta" in bitstate.refuses("rtl", env={"PATH": tmp_path})
    assert "choose from int8, bitstate" in bitstate.refuses("rtl", "--cores", "fast")
    assert "--lanes must be" in bitstate.refuses("rtl", "--lanes", 12)
    assert "--rows must be" in bitstate.refuses("rtl", "--rows", 3)
    assert "multiples of 128" in bitstate.refuses("rtl", "--spans", 100)
    assert "is not a file" in bitstate.refuses("rtl", "--liberty", "none.lib")


def test_the_generic_products_integers_give_the_real_dot_product():
    x, w = lns8.encode(gaussian(128)), lns8.encode(gaussian(3, 128, seed=2))
    design = Design(LNS_MAC, 4, 128)
    results = cases.results_of(design, cases.reference_integers(design, cases.Case(x, w)))
    assert results / 256 / 512 == pytest.approx(lns8.decode(w) @ lns8.decode(x), abs=0.05)
