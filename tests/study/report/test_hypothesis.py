"""The chain of additions, and what would have to change."""

import re

import pytest
from made_up import evidence, micro, span_row, spans, steady

from ggml_bitstate.study.records.evidence import by_origin
from ggml_bitstate.study.records.files import records_at
from ggml_bitstate.study.report import hypothesis


@pytest.mark.parametrize(
    ("depth", "cycles", "answer", "limit"), [(18, 5, "Yes", "was never the limit"), (25, 30, "No", "may be the limit")]
)
def test_the_answer_follows_the_depths_and_the_cycles(depth, cycles, answer, limit):
    def row(kernel, depth):
        return steady(kernel, depth=depth, depth_low=depth, depth_high=depth, cycles_per_weight=cycles / 128)

    text, _ = hypothesis.chain_of_additions(evidence(micro(row("int8", 20), row("bitstate", depth))))
    assert text.startswith(f"**{answer}.**") and limit in text


@pytest.mark.parametrize(("lows", "span"), [((0.5, 0.95, 1.1), 256), ((1.1, 0.5, 0.95), 512), ((1.1, 1.1, 0.5), None)])
def test_it_draws_level_from_the_span_after_its_last_loss(lows, span):
    rows = [span_row(own, "stream", low, low + 0.1) for own, low in zip((128, 256, 512), lows, strict=True)]
    assert hypothesis.level_span(spans("avx2", *rows), "m", "stream") == span


def test_a_tie_from_cache_is_not_denied():
    record = spans("avx2", span_row(512, "cache", 0.9, 1.1), span_row(512, "stream", 0.5, 0.6))
    (text,) = hypothesis.what_would_have_to_change(evidence(record))
    assert "from a span of 512 weights for one token from cache. In the other cases" in text


def test_a_free_stage_saves_its_own_time_and_no_more(committed):
    group = by_origin(records_at(committed))[0]
    record = hypothesis.lead_record(group)
    split, now = record.row("bitstate").token_split(), record.ratio(record.row("bitstate"), "speedup_control").value
    stated = re.search(r"([\d.]+)x without reduction", hypothesis.what_would_have_to_change(group)[0])[1]
    assert now / float(stated) == pytest.approx(1 - split["reduce"] / sum(split.values()), abs=0.01)


def test_the_first_page_is_short(committed):
    page = re.sub("<!--.*?-->", "", (committed / "README.md").read_text())
    assert len(page.split()) <= 1400 and page.count("![") <= 6
