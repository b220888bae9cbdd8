"""Records are checked when read, and those of a release open whole.

records/format-1 holds records that the first release wrote, and records/second-release those of the second. They must
never be edited; only microbench.json and rtl.json are not whole, having lost most of their rows.
"""

import json

import msgspec
import pytest
from conftest import ROOT

from ggml_bitstate import BitStateError
from ggml_bitstate.base.heads import Head
from ggml_bitstate.base.isas import Isa
from ggml_bitstate.base.kernel_names import Kernel
from ggml_bitstate.study.records.files import cells, encode, load, load_records

RELEASED = ROOT / "tests/study/records/format-1"


def as_format_1(record):
    stored = json.loads(encode(record))
    for row in stored["rows"] + stored.get("peers", []):
        row |= row.pop("stored_ratios", {})
    return stored | {"format": 1}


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
        again = as_format_1(record)
        assert (again["model"].pop("legacy"), again["build"]["tree"].pop("legacy_q2_0", False)) == (False, False)
        assert again == json.loads((RELEASED / name).read_text()), name
        assert record.table() and not record.failures


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests/study/records/second-release").iterdir()), ids=lambda path: path.name
)
def test_records_of_the_second_release_open_whole(path):
    record, stored = load(path), json.loads(path.read_text())
    again = as_format_1(record)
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


OLD_RECORDS = sorted(RELEASED.parent.glob("*/*.json"))


@pytest.mark.parametrize("path", OLD_RECORDS, ids=lambda path: path.name)
def test_a_row_keeps_every_stored_name_and_value(path):
    record, stored = load(path), json.loads(path.read_text())
    for row, before in zip([*record.rows, *record.peer_rows], stored["rows"] + stored.get("peers", []), strict=True):
        assert cells(record, row).items() >= before.items()


def test_samples_give_the_ratios_that_format_1_stored():
    record = load(RELEASED.parent / "second-release/tg128.json")
    for row in record.rows:
        stored, row.stored_ratios = row.stored_ratios, msgspec.UNSET
        assert {name: cells(record, row)[name] for name in stored} == pytest.approx(stored) and "speedup" in stored


def spoilt(value):
    """Other values of the same type."""
    if isinstance(value, list):
        return [[], value[1:], *([own, *value[1:]] for own in (spoilt(value[0])[:3] if value else ()))]
    if isinstance(value, dict):
        return [{}, dict.fromkeys(value, 0)]
    return [0, -1, None] if isinstance(value, int | float) else ["x"]


@pytest.mark.parametrize("path", sorted(RELEASED.parent.glob("second-release/*")), ids=lambda path: path.name)
def test_whatever_loads_can_be_shown(tmp_path, path):
    stored, refused = json.loads(path.read_text()), 0
    for part in (stored["settings"], stored["rows"][0], stored["rows"][-1], stored):
        for key, value in list(part.items()):
            for part[key] in spoilt(value):
                (tmp_path / "r.json").write_text(json.dumps(stored))
                try:
                    record = load(tmp_path / "r.json")
                except BitStateError:
                    refused += 1
                    continue
                assert record.table() and list(record.readings()), key
                assert all(cells(record, row) and list(record.samples(row)) is not None for row in record.rows), key
                record.appendix()
            part[key] = value
    assert refused
