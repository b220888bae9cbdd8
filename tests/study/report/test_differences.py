"""What `compare` calls a difference, and which records it sets side by side."""

import pytest
from made_up import (
    DECODE,
    RELEASED,
    changed,
    decode,
    failed,
    on,
    parity,
)

from ggml_bitstate import BitStateError
from ggml_bitstate.study.records.files import encode
from ggml_bitstate.study.records.record import StudyMark
from ggml_bitstate.study.records.statistics import Estimate
from ggml_bitstate.study.report.comparison import Difference, differences, read_side

KNOWN = Estimate(2, 1, 3)


@pytest.mark.parametrize(
    ("a", "b", "verdict", "ratio"),
    [
        (KNOWN, Estimate(5, 4, 6), "higher in B", 2.5),
        (Estimate(5, 4, 6), KNOWN, "lower in B", 0.4),
        (KNOWN, Estimate(5, 3, 6), "not significant", 2.5),
        (Estimate(5, 3, 6), KNOWN, "not significant", 0.4),
        (KNOWN, Estimate(9), "no interval", 4.5),
        (Estimate(8), KNOWN, "no interval", 0.25),
        (KNOWN, Estimate(2.0), "same", 1),
        (Estimate.exact(0), KNOWN, "higher in B", None),
        (KNOWN, None, "only in A", None),
        (None, KNOWN, "only in B", None),
    ],
)
def test_only_intervals_that_do_not_meet_differ(a, b, verdict, ratio):
    own = Difference("", "", "", "", a, b)
    assert (own.verdict, own.ratio, own.is_significant) == (verdict, ratio, verdict.startswith(("higher", "lower")))


def speeds(first, second):
    """int8's in B over its speed in A, by occasion."""
    found = (own for own in differences(first, second) if (own.subject, own.figure) == ("int8", "t/s"))
    return {own.occasion: round(own.ratio, 6) if own.ratio else own.verdict for own in found}


def step(name, model, speed, quick=False, **more):
    return on(model, decode(study=StudyMark(f"{name}: int8", quick, 2, None), int8=speed, **more))


def test_the_best_record_of_an_occasion_speaks():
    full, quick = step("decode", "m", 2), step("decode", "m", 9, quick=True, created="2030")
    assert speeds([step("decode", "m", 1)], [full, quick]) == {full.occasion: 2}


def test_records_pair_by_occasion_then_by_step_and_then_if_alone():
    first = [step("decode", "m", 1), step("prompt", "a", 1), step("other", "left", 1)]
    second = [step("decode", "right", 9), step("prompt", "b", 3), step("late", "m", 2)]
    assert speeds(first, second) == {
        first[0].occasion: 2,
        f"A: {first[1].occasion}; B: {second[1].occasion}": 3,
        first[2].occasion: "only in A",
        second[0].occasion: "only in B",
    }
    alone = [on("a", decode(int8=1))], [on("b", decode(int8=5)), on("b", parity()), on("c", parity())]
    assert list(speeds(*alone).values()) == [5]


@pytest.mark.parametrize(("in_a", "in_b"), [("a", "bc"), ("bc", "a")])
def test_nothing_is_guessed_when_one_side_has_several(in_a, in_b):
    with pytest.raises(BitStateError, match="no figure in common"):
        differences(*([on(name, decode(int8=1)) for name in side] for side in (in_a, in_b)))


def test_kinds_are_never_paired():
    with pytest.raises(BitStateError, match="A holds tg128, and B parity"):
        differences([step("x", "m", 1)], [on("m", parity(), study=StudyMark("x", False, 2, None))])


def test_a_failed_record_is_left_out_and_a_mixed_folder_is_not_pooled(tmp_path, capsys):
    def side(**records):
        for name, record in records.items():
            (tmp_path / f"{name}.json").write_bytes(encode(record))
        return read_side(tmp_path), capsys.readouterr().err

    with pytest.raises(BitStateError, match="no usable record"):
        side(bad=failed(DECODE))
    chosen, said = side(good=DECODE)
    assert chosen == [DECODE] and "bad.json is left out" in said and "mixes" not in said and "disturbed" not in said
    chosen, said = side(other=changed(DECODE, created="2020", machine=changed(DECODE.machine, id="b")))
    assert chosen == [DECODE] and "mixes machines" in said
    assert "slow.json was disturbed" in side(slow=RELEASED["microbench.json"])[1]
