"""The microbenchmark on the user's own cases, its counts of work, and what it does about a disturbed run."""

import numpy as np
import pytest
from samples import gaussian

from ggml_bitstate import BitStateError
from ggml_bitstate.kernels import native
from ggml_bitstate.kernels.native import ffi
from ggml_bitstate.reference import lns8
from ggml_bitstate.study.experiments import microbench as measuring
from ggml_bitstate.study.experiments import spans
from ggml_bitstate.study.measure import contenders, race
from ggml_bitstate.study.records.kinds.microbench_rows import Case

TILES = gaussian(8, 128)


def probed(kernel, problem, isa=None):
    probe = ffi.new("bs_probe *", {"trace_adders": 1})
    contenders.Contender(kernel, problem, None, None, isa).run(1, probe)
    return probe


def test_the_users_own_cases_are_measured(built, bitstate, small):
    flags = ("--rows", 70, "--width", 384, "--zeros", "0.25,100%", "--states", 5, "-r", 1)
    rows = bitstate.json("microbench", small.path, *flags, "-k", "bitstate,mainline-tq2_0")
    assert {(r["sweep"], r["rows"], r["cols"], r["unique_states"]) for r in rows} == {("custom", 70, 384, 5)}
    assert [(r["zeros"], r["regime"]) for r in rows if r["kernel"] == "bitstate"] == [
        (zeros, regime) for zeros in (32, 128) for regime in ("stream", "cache")
    ]
    assert {r["kernel"] for r in rows} == {"stock", "bitstate", "read"}  # TQ2_0 has no such width
    assert "no record decodes a whole model" in bitstate.ok("report").stdout


def test_a_case_has_the_zeros_and_states_that_it_names():
    problem = measuring._problem(Case("custom", "cache", 9, 640, zeros=100, states=7), TILES)
    assert set((problem.codes.reshape(-1, 128) == 1).sum(axis=1)) == {100}
    assert set(lns8.state(lns8.encode_groups(problem.x).first).ravel()) == set(range(121, 128))


def test_a_batch_with_zero_inputs_is_timed_against_the_control(bitstate):
    flags = ("--rows", 64, "--width", 512, "--tokens", "1,9", "--zero-inputs", "60%", "--row-scales", "-r", 1)
    rows = [row for row in bitstate.json("microbench", *flags, "-k", "bitstate,int8") if row["kernel"] == "bitstate"]
    assert [(row["tokens"], row["zero_inputs"], row["row_scales"]) for row in rows[::2]] == [
        (1, 0.6, True),
        (9, 0.6, True),
    ]
    assert all(row["speedup_int8"] > 0 for row in rows)
    problem = measuring._problem(Case("custom", "cache", 9, 640, tokens=9, zero_inputs=0.6, row_scales=True), TILES)
    assert (problem.tokens, problem.scales.shape, np.mean(problem.x == 0)) == (9, (9, 1), pytest.approx(0.6, abs=0.02))


def test_impossible_cases_are_refused_at_once(bitstate):
    env = {"CC": "no-compiler"}
    assert "multiple of 128" in bitstate.refuses("microbench", "--width", 100, env=env)
    assert "64 or fewer" in bitstate.refuses("microbench", "--states", 65, env=env)
    assert "--tokens must be 64" in bitstate.refuses("microbench", "--tokens", 65, env=env)
    assert "nothing to multiply" in bitstate.refuses("microbench", "--zero-inputs", 1, env=env)
    assert "fewer --rows" in bitstate.refuses("microbench", "--rows", 10**9, env=env)
    assert "of its own" in bitstate.refuses("microbench", "--rows", 8, "--spans", env=env)
    assert "not a share" in bitstate("microbench", "--zeros", 42).stderr


def test_more_states_leave_bitstate_fewer_adders():
    adders = [
        probed("bitstate", measuring._problem(Case("states", "cache", 1, 256, states=n), TILES)) for n in (1, 16, 64)
    ]
    counts = [probe.adders / probe.blocks for probe in adders]
    assert counts[0] == 63 + 31 + 15 + 7 + 3 + 1 and counts[0] > counts[1] > counts[2] == 0


@pytest.mark.parametrize("isa", native.available_isas())
def test_int8s_depth_is_that_of_the_form_that_ran(isa):
    one = measuring._problem(Case("headline", "cache", 64, 512), TILES)
    depths = [probed("int8", contenders.Problem(one.codes, one.scales, one.x, tokens), isa) for tokens in (1, 4)]
    assert [probe.depth / probe.blocks for probe in depths] == (
        [19, 32] if native.library().bs_isa_has_dot(native.isa_number(isa)) else [20, 34]
    )


@pytest.mark.parametrize("isa", native.available_isas())
@pytest.mark.parametrize(("regime", "speedup"), [("cache", 0.5), ("stream", 0.5), ("batch", 1)])
def test_the_control_skips_zero_inputs_where_it_does_in_a_model(monkeypatch, isa, regime, speedup):
    def scripted(sides, rounds, _):
        return [race.Timing(side, 1, [1 if side._c is side.matrix._c else 0.5] * rounds) for side in sides]

    monkeypatch.setattr(spans, "timings_of", scripted)
    monkeypatch.setattr(race.machine, "last_level_cache", lambda: 0)
    swept, inputs = spans.Swept("ffn_down", 1300, (512,)), np.maximum(gaussian(4, 512), 0)
    (row,) = spans._point(race.Race(None, isa), ["bitstate"], swept, 512, inputs, regime, 6)
    assert row.vs_int8.value == pytest.approx(speedup)


def test_a_wrong_kernel_is_not_timed(monkeypatch):
    problem, real = measuring._problem(Case("", "cache", 64), TILES), contenders.Matrix
    monkeypatch.setattr(contenders, "Matrix", lambda raw, type, cols, *_: real(raw, type, cols, "int8"))
    with pytest.raises(BitStateError, match="not timed"):
        contenders.Contender("bitstate", problem, None, None, None)


@pytest.mark.parametrize(("bad_runs", "attempts"), [(0, 1), (1, 2), (9, 3)])
def test_a_disturbed_run_is_measured_again(built, small, monkeypatch, capsys, bad_runs, attempts):
    cache_seconds = iter([2e-3] * bad_runs + [5e-4])

    def scripted(sides, rounds, streaming):
        return [
            race.Timing(side, 1, [seconds] * rounds)
            for seconds in [1e-3 if streaming else next(cache_seconds)]
            for side in sides
        ]

    monkeypatch.setattr(race, "timings_of", scripted)
    monkeypatch.setattr(race.machine, "last_level_cache", lambda: 0)
    monkeypatch.setattr(measuring, "cases", lambda _: [Case("headline", regime, 64) for regime in ("cache", "stream")])
    record = measuring.measure(built, small.describe(), TILES, ["bitstate"], 1, True, None)
    assert (record.settings.attempts, bool(record.disturbance)) == (attempts, bad_runs > attempts)
    assert np.unique(record.row("bitstate", "headline").samples_ns) == (2e6 if record.disturbance else 5e5)
    assert capsys.readouterr().err.count("measured again") == attempts - 1
