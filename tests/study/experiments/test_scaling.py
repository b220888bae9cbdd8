"""The projection to more cores, and the two checks on tg128 itself: loading again, and llama-bench."""

import msgspec
import pytest

from ggml_bitstate.base.kernel_names import BITSTATE
from ggml_bitstate.base.setups import setups_of
from ggml_bitstate.study.experiments import llama_bench, tg128
from ggml_bitstate.study.experiments.tg128 import after_stock, measure
from ggml_bitstate.study.measure import rig
from ggml_bitstate.study.measure.rig import Rig
from ggml_bitstate.study.records.files import load_records
from ggml_bitstate.study.records.kinds.scaling import CORES


def test_the_projection_is_linear_up_to_the_memorys_limit_and_is_checked(built, bitstate, small, tmp_path):
    done = bitstate.ok("tg128", small.path, "--project", "-n", 2, "-r", 2)
    assert "a projection, not a measurement" in done.stdout
    bitstate.ok("report")
    assert "a projection, not a measurement" in (tmp_path / "results/tables/scaling.md").read_text()
    (record,) = load_records(tmp_path / "results")[0].values()
    assert [(row.kernel, row.kernel_share) for row in record.rows] == [("stock", 1), ("bitstate", 1)]
    known = {"bytes_per_token": 500e6, "one_thread_ts": 20, "one_thread_ns": [900] * 6, "two_thread_ns": [500] * 6}
    row = msgspec.structs.replace(record.rows[1], **known)
    assert [row.projected_ts(cores, 100e9) for cores in CORES] == [80, 160, 200, 200]
    assert row.cores_at_limit(100e9) == 10
    for bandwidth, expected in ((100e9, 36 / 40), (15e9, 36 / 30)):
        record.settings.two_thread_read_bytes_per_s = bandwidth
        assert record.check(row).value == pytest.approx(expected)
    assert "no -t" in bitstate.refuses("tg128", small.path, "--project", "-t", 4)


@pytest.mark.parametrize(("reload", "loads"), [(False, 2), (True, 6)])
def test_reloading_gives_each_repetition_new_processes(built, small, monkeypatch, reload, loads):
    opened, real = [], rig.start_worker
    monkeypatch.setattr(rig, "start_worker", lambda *given, **named: opened.append(given) or real(*given, **named))
    record = measure(Rig(built, small, 1), after_stock(setups_of([BITSTATE])), tg128.Test(1, n_gen=1), 3, reload)
    assert (len(opened), record.settings.reloaded, record.row_scales) == (loads, reload, False)
    assert [(row.kernel, row.kernel_share, len(row.samples_ns)) for row in record.rows] == [
        ("stock", 1, 3),
        ("bitstate", 1, 3),
    ]


def test_llama_bench_runs_each_kernel_and_leaves_a_record(built, small):
    record = llama_bench.measure(Rig(built, small, 1), tokens=2, rounds=2)
    assert [(row.kernel, row.kernel_share, len(row.samples_ns)) for row in record.rows] == [
        (kernel, 1, 2) for kernel in ("stock", *llama_bench.KERNELS)
    ]
    assert "vs int8-mapped" in record.table()[1]
