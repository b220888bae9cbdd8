"""The answer, the map and the headline table: which record speaks for a claim, and at what quality."""

import re

import pytest
from made_up import (
    changed,
    decode,
    evidence,
    micro,
    micro_row,
    on,
    parity,
    span_row,
    spans,
)

from ggml_bitstate.base.encoding import Encoding
from ggml_bitstate.study.records.peer_rows import PeerSpeedRow
from ggml_bitstate.study.records.record import StudyMark
from ggml_bitstate.study.report import headline, win_map
from ggml_bitstate.study.report.accuracy import Quality, quality_of
from ggml_bitstate.study.report.answer import answer, more_states, one_line

FINEST, SCORES = "bitstate-fine:4", {"bitstate-fine:4": 0.0003, "int8": 0.0007}


def lines(*records):
    return answer(evidence(*records)).splitlines()


def test_the_answer_leads_with_both_controls_at_equal_quality():
    speeds = decode(**{"bitstate": 4, "bitstate-fine": 3, "bitstate-fine:4": 2, "int8": 4, "int8-mapped": 1})
    quality = parity(512, **{"bitstate-fine": 0.0015, "bitstate-fine:4": 0.0003, "int8": 0.0007})
    first, second = lines(speeds, quality)[:2]
    assert "bitstate-fine:4 beats int8-mapped at 2.00x and loses to int8 at 0.50x" in first
    assert "beats int8-mapped at 4.00x and cannot be told from int8" in second and "no prefetch" in second
    assert all("With avx2" in line for line in (first, second))


def test_a_slower_instruction_set_never_takes_the_headline_and_is_always_named():
    best, later = decode(bitstate=2, int8=4), decode("portable", "2027-06-01T00:00:00+00:00", bitstate=0.1, int8=0.1)
    assert lines(best, later)[:2] == lines(best)[:2]
    assert all("With portable" in line for line in lines(later)[:2])
    sweep = [micro_row("bitstate", sweep="states", states=n, adders=9) for n in (1, 2)]
    assert "With avx2" in more_states(evidence(micro(*sweep), changed(micro(*sweep, isa="portable"), created="2028")))


def test_another_encoding_or_a_side_step_never_takes_the_headline():
    main = decode(created="2026-01-01T00:00:00+00:00", study=StudyMark("decode: bitstate", False, 2, None), bitstate=2)
    aside = decode(study=StudyMark("BitNet decode: bitstate", False, 2, None), bitstate=3)
    assert "stock at 2.00x" in lines(main, aside)[0]
    assert (
        "stock at 2.00x"
        in lines(decode(bitstate=2), decode(created="2028-01-01", encoding=Encoding("brief"), bitstate=5))[0]
    )


def test_the_control_is_found_in_any_tg128_record():
    newer = decode(created="2027-06-01T00:00:00+00:00", bitstate=3)
    assert "loses to int8 at 0.50x" in lines(decode(bitstate=2, int8=4), newer)[1]
    assert lines(newer)[1].endswith("not measured.")


@pytest.mark.parametrize(
    ("speeds", "scored", "start"),
    [
        ({FINEST: 3, "bitstate": 4}, True, "**Yes:** at equal quality"),
        ({FINEST: 2, "bitstate": 4}, True, "**It ties:** at equal quality"),
        ({FINEST: 1, "bitstate": 4}, True, "**No:** at equal quality"),
        ({FINEST: 3, "bitstate": 4}, False, "**Not shown:** with no proof"),
        ({"bitstate": 1}, True, "**No:** with no proof"),
        ({}, True, "**Not known:**"),
    ],
)
def test_only_a_win_at_equal_quality_is_a_yes(speeds, scored, start):
    records = [decode(int8=2, **speeds), *[parity(**SCORES)] * scored]
    assert one_line(evidence(*records)).startswith(start)


def test_the_one_line_counts_the_wins_that_are_at_equal_quality():
    e = evidence(
        decode(int8=2, bitstate=4, **{FINEST: 3}), spans("avx2", span_row(128, "cache", 0.5, 1.5)), parity(**SCORES)
    )
    assert one_line(e).endswith("it wins 2 of the map's 3 cases, 1 of them at equal quality.")
    assert one_line(evidence(decode(int8=2, bitstate=4), parity(**SCORES))).endswith("none of them at equal quality.")


@pytest.mark.parametrize(("times", "expected"), [(1.09, Quality.EQUAL), (1.11, Quality.COARSER)])
def test_equal_quality_is_within_a_tenth_of_int8(times, expected):
    assert quality_of(evidence(parity(kld=times * 0.01, int8=0.01)), "bitstate", False) is expected


def test_the_wide_forms_are_scored_only_on_a_fair_model_with_one_scale_a_row():
    flattering = on("demo-rows", parity(kld=0.03, int8=0.25), row_scales=True)
    fair = on("demo-even+f16", parity(64, kld=0.03, int8=0.01), row_scales=True)
    assert quality_of(evidence(flattering, parity(kld=0.01, int8=0.01)), "bitstate", True) is Quality.UNKNOWN
    assert quality_of(evidence(flattering, fair), "bitstate", True) is Quality.COARSER
    assert quality_of(evidence(fair), "bitstate", False) is Quality.UNKNOWN


def test_the_map_calls_a_win_only_beyond_the_noise_and_every_cell_has_its_quality():
    both = evidence(
        spans("avx2", span_row(128, "cache", 0.5, 0.7), span_row(256, "cache", 2, 3), span_row(512, "cache", 1.1, 1.3)),
        spans("avx512vnni", span_row(512, "cache", 0.9, 1.5), span_row(128, "cache", 1.1, 1.2, FINEST)),
        changed(decode(bitstate=3, int8=2), row_scales=True),
        parity(**SCORES),
    )
    words = r"128 weights|a row|WINS|loses|tie|coarser|as accurate|unknown"
    assert [" ".join(re.findall(words, line)) for line in win_map.map_table(both).splitlines()[2:]] == [
        "128 weights loses coarser WINS as accurate",
        "a row WINS unknown",
        "a row WINS unknown tie unknown",
    ]
    assert "2 of 4 cases. Its wins need one scale for a row (quality unknown), and 1 of them ran" in answer(both)


def test_the_headline_table_starts_with_peers_and_its_gain_is_over_the_fastest():
    def peer(name, speed, **more):
        test = {"test": "tg128", "n_threads": 2, "n_prompt": 0, "n_gen": 128, "n_depth": 0}
        return PeerSpeedRow(kernel=name, median_ts=speed, samples_ns=[1000 / speed] * 9, **test, **more)

    raced = decode(int8=4, bitstate=2)
    raced = changed(raced, rows=[changed(raced.rows[0], median_ts=1), *raced.rows[1:]])
    slow = peer("peer:slow", 0.5, copy_type="Q4_0", isa="portable")
    peers = [slow, peer("peer:fast", 2, isa=raced.isa), peer("peer:broken", 9, error="x")]
    later = on("a_b & 5%\n", decode(created="2028", int8=9))
    frame = headline.headline(evidence(on(later.model.name, raced, peers=peers), later, parity(**SCORES)))
    (row,) = frame.to_dict("records")
    assert list(row)[2:] == ["peer:slow", "peer:fast", "stock", "int8", "gain", "bitstate over int8"]
    assert (row["peer:slow"], row["peer:fast"]) == ("0.5 (Q4_0, portable)", "2.0")
    assert (row["gain"][:5], row["bitstate over int8"]) == ("2.00x", "0.50x, coarser")
    assert r"a\_b \& 5\%  & " in headline.as_latex(frame)
