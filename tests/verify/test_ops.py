"""Our ops and fusions, against numpy and against the tree's own."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from conftest import ROOT
from samples import gaussian, side

from ggml_bitstate import load_results
from ggml_bitstate.base.catalogue import OPS
from ggml_bitstate.kernels import native
from ggml_bitstate.kernels.native import ffi, pointer
from ggml_bitstate.reference.matvec import relative_error
from ggml_bitstate.verify import op_trial
from ggml_bitstate.verify.worker import Worker


@pytest.mark.parametrize("isa", native.available_isas())
@pytest.mark.parametrize(("size", "tokens"), [(32, 16), (128, 45), (256, 17)])
def test_the_delta_net_matches_numpy(isa, size, tokens):
    queries, keys, values = (gaussian(tokens, 2 * size, seed=i)[:, :size] for i in range(3))  # with strides to follow
    keys /= np.linalg.norm(keys, axis=1, keepdims=True)
    log_decays, betas = np.random.default_rng(0).uniform([[-0.5], [0]], [[0], [1]], (2, tokens)).astype(np.float32)
    state, outputs = gaussian(size, size), np.full((tokens, size + 1), np.nan, np.float32)
    exact, wanted = state.astype(float), []
    for query, key, value, log_decay, beta in zip(queries, keys, values, log_decays, betas, strict=True):
        exact *= np.exp(float(log_decay))
        exact += np.outer(beta * (value - exact @ key), key)
        wanted.append(0.25 * exact @ query)

    arrays = {"state": state, "queries": queries.base, "keys": keys.base, "values": values.base}
    arrays |= {"log_decays": log_decays, "betas": betas, "outputs": outputs}
    fields = {name: pointer(array, "float") for name, array in arrays.items()}
    fields |= dict.fromkeys(("query_stride", "key_stride", "value_stride"), 2 * size)
    fields |= {"decay_stride": 1, "beta_stride": 1, "output_stride": size + 1}
    net = ffi.new("bs_delta_net *", fields | {"size": size, "tokens": tokens, "scale": 0.25})
    assert native.library().bs_delta_net_pays(net)
    native.library().bs_run_delta_net(native.isa_number(isa), net)
    assert relative_error(outputs[:, :-1], np.array(wanted)) < 1e-5 and relative_error(state, exact) < 1e-5
    assert np.isnan(outputs[:, -1]).all()


@pytest.fixture(scope="module")
def sessions(built):
    found = list(op_trial.sessions_for(built))
    assert len(found) == 5
    return found


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_each_op_runs_and_agrees_with_the_trees_own(built, sessions, op):
    assert op_trial.objection(built, op, sessions) is None


def ops_that_run(built, sessions, monkeypatch):
    """With fusion, and then without."""
    fused = {name for session in sessions for name in session.run(built, "")[1].ops}
    monkeypatch.setenv("GGML_CPU_DISABLE_FUSION", "1")
    return fused | set(sessions[2].run(built, "")[1].ops)


def test_each_op_is_used_when_none_is_on_trial(built, sessions, monkeypatch):
    assert ops_that_run(built, sessions, monkeypatch) == set(OPS)
    assert not sessions[2].run(built, op_trial.NO_OP)[1].ops


@pytest.mark.parametrize("variable", sorted({op.variable for op in OPS.values()} - {""}))
def test_a_variable_brings_the_trees_own_op_back(built, sessions, monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    ran = ops_that_run(built, sessions, monkeypatch)
    assert ran == {op.name for op in OPS.values() if op.variable != variable}


@pytest.mark.parametrize("slots", [[2], [0, 1, 2, 3]])
def test_under_four_slots_no_state_is_gathered(built, tiny, slots):
    with side(built, tiny, "int8", slots=4) as running:
        running.call(Worker.in_slots, [0, 1, 2, 3], 5)
        running.call(Worker.tally)
        running.call(Worker.in_slots, slots, 6)
        tally = running.call(Worker.tally)
    assert (tally.ops["convolution"], tally.ops["delta-net-in-place"], tally.states_in_place) == (3, 3, 6)


def test_slots_that_are_shuffled_keep_their_own_states(built, tiny, monkeypatch):
    def outputs():
        batches = np.random.default_rng(0).permuted([[0, 1, 2, 3]] * 12, axis=1).tolist()
        with side(built, tiny, "int8", slots=4) as running:
            return np.stack([running.call(Worker.in_slots, own[: 1 + i % 4], i) for i, own in enumerate(batches)])

    in_place = outputs()
    monkeypatch.setenv("GGML_CPU_DISABLE_FUSION", "1")
    assert in_place.std() > 0 and np.array_equal(in_place, outputs())


@pytest.mark.native
def test_an_op_is_turned_off_where_the_trees_own_means_something_else(built, sessions, tmp_path, monkeypatch, capsys):
    other = replace(built, bin=shutil.copytree(built.bin, tmp_path / "bin", symlinks=True))
    includes = [f"-I{built.home}/llama.cpp/ggml/{own}" for own in ("include", "src", "src/ggml-cpu")]
    source, library = ROOT / "tests/native/other_delta_net.c", other.bin / "libggml-cpu.so"
    subprocess.run(["cc", "-shared", "-fPIC", *includes, source, "-o", tmp_path / "other.so"], check=True)
    monkeypatch.setenv("LD_PRELOAD", f"{tmp_path / 'other.so'} {library}")
    monkeypatch.setattr(op_trial, "OPS", {name: OPS[name] for name in ("delta-net-in-place", "delta-net", "hadamard")})
    op_trial.try_ops(other)
    assert other.describe().ops_off == ["delta-net-in-place", "delta-net"]
    assert capsys.readouterr().err.count("from the tree's own") == 2
    ran = sessions[2].run(other, "")[1].ops
    assert "convolution" in ran and not any("delta" in name for name in ran)


def test_a_record_names_the_ops_that_ran(bitstate, built, small, tmp_path):
    table = bitstate.ok("tg128", small.path, "-k", "bitstate", "-n", 1, "-r", 1).stdout
    assert "turned off" not in table and "ops" not in table
    assert list(load_results(tmp_path / "results").ops) == [
        "row-ops attention rms-norm",
        "products row-ops attention rms-norm",
    ]
