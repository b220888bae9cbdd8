"""Records are checked when read, and those of a release open whole.

records/format-1 holds records that the first release wrote, and records/second-release those of the second. They must
never be edited; only microbench.json and rtl.json are not whole, having lost most of their rows.
"""

import json

import pytest
from conftest import ROOT

from ggml_bitstate import BitStateError
from ggml_bitstate.base.heads import Head
from ggml_bitstate.base.isas import Isa
from ggml_bitstate.base.kernel_names import Kernel
from ggml_bitstate.study.records.files import encode, load, load_records

RELEASED = ROOT / "tests/study/records/format-1"


def test_format_1_records_open_whole():
    found, damaged = load_records(RELEASED)
    assert not damaged
    assert {r.kind() for r in found.values()} == {
        "tg128",
        "parity",
        "microbench",
        "precision",
        "activations",
        "head-bounds",
    }
    for name, record in found.items():
        again = json.loads(encode(record))
        assert (again["model"].pop("legacy"), again["build"]["tree"].pop("legacy_q2_0", False)) == (False, False)
        assert again == json.loads((RELEASED / name).read_text()), name
        assert record.table() and not record.failures


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests/study/records/second-release").iterdir()), ids=lambda path: path.name
)
def test_records_of_the_second_release_open_whole(path):
    record, stored = load(path), json.loads(path.read_text())
    again = json.loads(encode(record))
    for copy in (again, stored):
        assert not copy["model"].pop("legacy", False) and not copy["build"]["tree"].pop("legacy_q2_0", False)
    assert again == stored
    assert record.table() and not record.failures


def test_names_are_read_as_their_types():
    row = load(RELEASED / "parity-heads.json").rows[1]
    assert (type(row.kernel), type(row.head), type(row.isa)) == (Kernel, Head, Isa)
    assert (row.kernel, row.head, row.isa) == ("int8", "planes:200", "avx2")


def changed(tmp_path, name, **fields):
    stored = json.loads((RELEASED / name).read_text())
    stored["rows"][0] |= fields
    (tmp_path / name).write_text(json.dumps(stored))
    return tmp_path / name


@pytest.mark.parametrize(
    ("field", "value"),
    [("kernel", "fast"), ("kernel", 1), ("head", "planes:0"), ("isa", "mmx"), ("avg_ts", "9"), ("samples_ns", [0.5])],
)
def test_a_wrong_field_is_named(tmp_path, field, value):
    with pytest.raises(BitStateError, match=rf"rows\[0\]\.{field}"):
        load(changed(tmp_path, "tg128-decode.json", **{field: value}))


@pytest.mark.parametrize("error", [None, 2e-4])
def test_a_failure_in_a_released_record_shows(tmp_path, error):
    record = load(changed(tmp_path, "parity-lns.json", max_matmul_error=error))
    assert record.failures == ["bitstate failed on demo: a matmul differs from its reference by more than 0.0001"]
