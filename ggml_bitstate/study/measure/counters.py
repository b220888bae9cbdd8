"""Hardware counters where the machine has them, and an estimate of the clock where it has none."""

import os
import sys
import time
from collections.abc import Callable

from ...base import machine
from ...kernels import native

_HARDWARE, _CACHE, _RAW = 0, 3, 4  # perf_event_open's types
_UOPS_RETIRED = {"AuthenticAMD": 0x00C1, "GenuineIntel": 0x02C2}


def hardware_events() -> dict[str, tuple[int, int]]:
    events = {"cycles": (_HARDWARE, 0), "instructions": (_HARDWARE, 1), "llc_misses": (_HARDWARE, 3)}
    events["l1_misses"] = (_CACHE, 0x10000)
    if machine.cpu_vendor() in _UOPS_RETIRED:
        events["uops"] = (_RAW, _UOPS_RETIRED[machine.cpu_vendor()])
    return events


def count(work: Callable[[], object], events: dict[str, tuple[int, int]]) -> dict[str, int]:
    """What each available event counted during `work`. Each gets a run of its own, so that none is multiplexed."""
    counts = {}
    for name, event in events.items():
        if (counter := native.library().bs_counter_open(*event)) < 0:
            continue
        try:
            work()
            if value := int.from_bytes(os.read(counter, 8), sys.byteorder):
                counts[name] = value
        finally:
            os.close(counter)
    return counts


def estimated_hertz() -> float:
    """From the fastest of several chains of dependent additions."""
    adds, times = 1 << 22, []
    for _ in range(25):
        start = time.perf_counter()
        native.library().bs_add_chain(adds)
        times.append(time.perf_counter() - start)
    return adds / min(times)
