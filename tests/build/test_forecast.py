"""The time left that a build shows."""

import heapq

import pytest

from ggml_bitstate.build import builder, forecast

SMALL, LARGE = "a/dot.c.o", "together/server-context-all.cpp.o"


def test_one_long_step_is_not_shared_among_idle_cores():
    assert forecast.seconds_left([LARGE, SMALL], {}, {}, jobs=16) == forecast.cost_of(LARGE)


def test_a_step_that_is_overdue_is_never_nearly_done():
    assert forecast.seconds_left([], {SMALL: 400}, {}, jobs=2) >= 100


@pytest.mark.parametrize("slowness", [0.6, 1, 4])
def test_the_time_left_is_within_a_factor_of_two_though_the_long_steps_come_last(slowness):
    waiting = [f"{i}/{SMALL}" for i in range(60)] + [f"{i}/{LARGE}" for i in range(4)]
    running, finished, shown, now = [], {}, [], 0
    while waiting or running:
        while waiting and len(running) < 2:
            step = waiting.pop(0)
            heapq.heappush(running, (now + slowness * forecast.cost_of(step), now, step))
        shown.append((now, forecast.seconds_left(waiting, {step: now - at for _, at, step in running}, finished, 2)))
        now, start, step = heapq.heappop(running)
        finished[step] = now - start
    assert all(0.5 < left / (now - then) < 2 for then, left in shown if now / 20 < then < now)


def test_only_what_is_still_to_compile_is_planned(built):
    assert forecast.planned_objects(builder.NINJA, built.bin.parent, ("bitstate-drive",)) == []
    assert any("tts" in step for step in forecast.planned_objects(builder.NINJA, built.bin.parent, ("llama-tts",)))
