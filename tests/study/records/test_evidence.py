"""Which record speaks."""

import pytest
from made_up import (
    changed,
    decode,
    disturbed,
    evidence,
    failed,
    micro,
    on,
    parity,
)

from ggml_bitstate.study.records.evidence import by_origin, rank
from ggml_bitstate.study.records.kinds.parity import best_quality
from ggml_bitstate.study.records.kinds.tg128 import Tg128
from ggml_bitstate.study.records.record import StudyMark

QUICK, FULL = (StudyMark("decode: int8", quick, 2, None) for quick in (True, False))
OLD, NEW = "2027", "2028"


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        (decode("avx512vnni", OLD, QUICK, int8=1), decode("avx2", NEW, FULL, int8=1)),
        (decode(created=OLD, study=FULL), decode(created=NEW)),
        (decode(created=OLD), decode(created=NEW, study=QUICK)),
        (decode(created=NEW), decode(created=OLD)),
        (changed(micro(), created=OLD, study=QUICK), changed(disturbed(micro()), created=NEW, study=FULL)),
        (disturbed(micro(isa="avx512vnni")), micro()),
    ],
    ids=["isa", "full", "not quick", "newer", "undisturbed", "isa though disturbed"],
)
def test_the_order_of_standing(better, worse):
    assert rank(better) > rank(worse)
    assert evidence(better, worse).best(type(better)) is evidence(worse, better).best(type(better)) is better


def test_a_failed_record_answers_nothing():
    speeds, scores = decode(created=OLD, int8=1), parity(64)
    e = evidence(failed(decode(created=NEW, int8=2)), failed(parity(2048)), speeds, scores, failed(parity(2048)))
    assert e.best(Tg128) is speeds and best_quality(e, bool) is scores
    assert len(e.failures) == 2 and [e.name_of(own) for own in (speeds, scores)] == ["2", "3"]
    assert e.best(Tg128, lambda record: record.row("bitstate")) is None


def test_for_quality_the_model_under_study_speaks_and_then_the_longest_text():
    short, long, aside = (
        changed(parity(64), created=NEW),
        changed(parity(512), created=OLD),
        on("demo-even", parity(2048)),
    )
    nonsense = parity(4096)
    nonsense.rows[0].quality_meaningful = False
    assert best_quality(evidence(short, long, aside, nonsense), bool) is long
    assert best_quality(evidence(aside, nonsense), bool) is aside


def test_machines_and_builds_are_never_pooled_and_the_fullest_leads():
    def elsewhere(record, machine="m", build="b"):
        return changed(record, machine=changed(record.machine, id=machine), build=changed(record.build, id=build))

    records = {
        "old": elsewhere(decode(created=OLD), machine="n"),
        "speed": elsewhere(decode(created="2020")),
        "quality": elsewhere(changed(parity(), created="2020")),
        "new": elsewhere(decode(created=NEW), build="c"),
        "first": elsewhere(decode(created="2019"), build="c"),
    }
    assert [list(group.records) for group in by_origin(records)] == [["speed", "quality"], ["new", "first"], ["old"]]
