"""The answer, the map and the headline table: which record speaks for a claim, and at what quality."""

import re

import pytest
from made_up import (
    NOISE,
    changed,
    decode,
    evidence,
    on,
    parity,
    span_row,
    spans,
)

from ggml_bitstate.base.encoding import Encoding
from ggml_bitstate.base.kernel_names import Kernel
from ggml_bitstate.study.records.evidence import by_origin
from ggml_bitstate.study.records.files import records_at
from ggml_bitstate.study.records.peers import PeerSpeedRow
from ggml_bitstate.study.records.record import StudyMark
from ggml_bitstate.study.report import headline, win_map
from ggml_bitstate.study.report.accuracy import Basis, Quality, quality_of
from ggml_bitstate.study.report.answer import one_line

FINEST, SCORES = "bitstate-fine:4", {"bitstate-fine:4": 0.0003, "int8": 0.0007}


def claim(*records):
    return re.search(r"at ([\d.]+x)", one_line(evidence(*records)))[1]


def test_the_answer_is_of_the_fastest_kernel_at_equal_quality():
    speeds = decode(**{"bitstate": 4, "bitstate-fine": 3, "bitstate-fine:4": 2, "int8": 4})
    assert claim(speeds, parity(**{"bitstate-fine": 0.0015}, **SCORES)) == "0.50x"
    assert claim(speeds, parity(**{"bitstate-fine": 0.0007}, **SCORES)) == "0.75x"


def test_a_slower_instruction_set_never_takes_the_headline_and_is_always_named():
    best, later = decode(bitstate=2, int8=4), decode("portable", "2027-06-01T00:00:00+00:00", bitstate=0.1, int8=0.1)
    assert claim(best, later) == "0.50x"
    assert list(headline.idea_against_control(evidence(best, later)).instructions) == ["avx2", "portable"]


def test_one_question_has_one_figure_wherever_it_is_shown(committed):
    group = by_origin(records_at(committed))[0]
    figure = re.search(r"at (\S+x \(\S+\))", one_line(group))[1]
    table = headline.idea_against_control(group).query("model == 'shape:bonsai2-2b' and test.str.startswith('tg')")
    assert list(table["bitstate-fine:3.5"]) == [f"{figure}, as accurate"] and figure in win_map.map_table(group)


def test_another_encoding_or_a_side_step_never_takes_the_headline():
    main = decode(created="2026", study=StudyMark("decode: bitstate", False, 2, None), bitstate=2, int8=1)
    aside = decode(study=StudyMark("BitNet decode: bitstate", False, 2, None), bitstate=3, int8=1)
    brief = decode(created="2028", encoding=Encoding("brief"), bitstate=5, int8=1)
    assert claim(main, aside) == claim(decode(bitstate=2, int8=1), brief) == "2.00x"


def test_the_control_is_found_in_any_tg128_record():
    assert claim(decode(bitstate=2, int8=4), decode(created="2028", bitstate=3)) == "0.50x"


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


def test_the_answer_gives_the_gain_over_stock_too():
    e = evidence(decode(int8=2, bitstate=1.7, **{FINEST: 1.4}), parity(**SCORES))
    assert one_line(e).startswith("**No:**") and one_line(e).endswith("it reaches 1.4x to 1.7x.")


def test_a_very_wide_interval_is_no_tie():
    record = decode(int8=2, **{FINEST: 2})
    noisy = changed(record.rows[2], samples_ns=list(500 * NOISE**12))
    e = evidence(changed(record, rows=[*record.rows[:2], noisy]), parity(**SCORES))
    assert one_line(e).startswith("**Too noisy to tell:**") and "tie" not in win_map.map_table(e)


def test_speed_and_quality_are_judged_against_the_kernel_that_chat_runs():
    speeds = decode(**{"int8": 4, "int8-groups": 2, "bitstate": 3})
    speeds = on("experts", speeds, row_scales=True, auto_kernel=Kernel("int8-groups"))
    scores = on("demo-even+f16", parity(kld=0.031, **{"int8": 0.095, "int8-groups": 0.019}), row_scales=True)
    (cell,) = win_map.cells(evidence(speeds, scores))
    assert (cell.control, cell.ratio.value, cell.quality) == ("int8-groups", pytest.approx(1.5), Quality.COARSER)
    assert speeds.conclusion() == (
        "int8 decodes 4.0 tokens a second, which is faster than stock (4.00x) and faster than int8-groups, the "
        "ordinary kernel that chat runs (2.00x)."
    )


def test_only_a_bitnet_itself_can_settle_its_quality():
    speeds = on("bitnet", decode(int8=2, bitstate=3), row_scales=True, auto_kernel=Kernel("int8"))
    scores = parity(kld=0.03, int8=0.09)
    with_stand_in = evidence(speeds, on("demo-even+f16", scores, row_scales=True))
    assert win_map.cells(with_stand_in)[0].quality is Quality.UNKNOWN
    assert "no stand-in can settle" in win_map.qualities(with_stand_in)
    assert win_map.cells(evidence(speeds, changed(scores, model=speeds.model)))[0].quality is Quality.EQUAL


def test_each_kind_of_instruction_set_is_shown_by_its_newest_record():
    old, new = (evidence(decode("avx512vnni", year, int8=2, bitstate=x)) for year, x in (("2025", 1), ("2026", 1.8)))
    own = evidence(decode(int8=2, bitstate=1.5))
    frame = headline.side_by_side(own, headline.by_instruction_set(own, [new, old])).set_index("kernel")
    assert [frame[f"{name} over int8"]["bitstate"][:5] for name in ("AVX2", "AVX-512")] == ["0.75x", "0.90x"]


def test_each_instruction_set_shows_its_own_kernel_at_equal_quality():
    scores = parity(**{"bitstate-fine": 0.0015, "bitstate-fine:3.5": 0.0006}, **SCORES)
    own = evidence(decode(int8=2, bitstate=1.5, **{"bitstate-fine": 1.4, "bitstate-fine:3.5": 1.3}), scores)
    other = evidence(decode("avx512vnni", int8=2, bitstate=1.8, **{FINEST: 1.6}))
    frame = headline.side_by_side(own, headline.by_instruction_set(own, [other])).set_index("kernel")
    assert list(frame.index) == ["stock", "int8", "bitstate", "bitstate-fine:3.5", FINEST]
    assert (frame["AVX2 t/s"]["bitstate-fine:3.5"], frame["AVX-512 t/s"][FINEST]) == ("1.3", "1.6")


@pytest.mark.parametrize(("times", "expected"), [(1.09, Quality.EQUAL), (1.11, Quality.COARSER)])
def test_equal_quality_is_within_a_tenth_of_int8(times, expected):
    assert quality_of(evidence(parity(kld=times * 0.01, int8=0.01)), "bitstate", Basis()) is expected


def test_the_wide_forms_are_scored_only_on_a_fair_model_with_one_scale_a_row():
    wide = Basis(Kernel("int8-groups"), row_scales=True)
    flattering = on("demo-rows", parity(kld=0.03, **{"int8-groups": 0.25}), row_scales=True)
    fair = on("demo-even+f16", parity(64, kld=0.03, **{"int8": 0.09, "int8-groups": 0.01}), row_scales=True)
    by_groups = parity(kld=0.01, **{"int8-groups": 0.01})
    assert quality_of(evidence(flattering, by_groups), "bitstate", wide) is Quality.UNKNOWN
    assert quality_of(evidence(flattering, fair), "bitstate", wide) is Quality.COARSER
    assert quality_of(evidence(fair), "bitstate", Basis()) is Quality.UNKNOWN


def test_the_map_calls_a_win_only_beyond_the_noise_and_every_cell_has_its_quality():
    both = evidence(
        spans("avx2", span_row(128, "cache", 0.5, 0.7), span_row(256, "cache", 2, 3), span_row(512, "cache", 1.1, 1.3)),
        spans("avx512vnni", span_row(512, "cache", 0.9, 1.2), span_row(128, "cache", 1.1, 1.2, FINEST)),
        changed(decode(bitstate=3, int8=2), row_scales=True, auto_kernel=Kernel("int8")),
        parity(**SCORES),
    )
    words = r"128 weights|a row|WINS|loses|tie|coarser|as accurate|unknown"
    assert [" ".join(re.findall(words, line)) for line in win_map.map_table(both).splitlines()[2:]] == [
        "128 weights loses coarser WINS as accurate",
        "a row WINS unknown",
        "a row WINS unknown tie unknown",
    ]


def test_the_headline_table_starts_with_peers_and_its_ratio_is_over_the_fastest():
    def peer(name, speed, **more):
        test = {"test": "tg128", "n_threads": 2, "n_prompt": 0, "n_gen": 128, "n_depth": 0}
        return PeerSpeedRow(kernel=name, median_ts=speed, samples_ns=[1000 / speed] * 9, **test, **more)

    raced = decode(int8=4, bitstate=2)
    raced = changed(raced, rows=[changed(raced.rows[0], median_ts=1), *raced.rows[1:]])
    slow = peer("peer:slow", 0.5, copy_type="Q4_0", isa="portable")
    peers = [slow, peer("peer:fast", 2, isa=raced.isa, other_graph="no rotation"), peer("peer:broken", 9, error="x")]
    later = on("a_b & 5%\n", decode(created="2028", int8=9))
    frame = headline.against_rivals(evidence(on(later.model.name, raced, peers=peers), later))
    (row,) = frame.to_dict("records")
    assert list(row)[2:] == ["peer:slow", "peer:fast", "stock", "ours", "ours over the fastest"]
    assert (row["peer:slow"], row["peer:fast"]) == ("0.5 (Q4_0, portable)", "2.0 (no rotation)")
    assert row["ours over the fastest"].startswith("2.00x")
    assert r"a\_b \& 5\%  & " in headline.as_latex(frame)
