"""The record of how speed grows with threads, and how it is shown."""

from collections.abc import Iterable

from msgspec import Struct

from ....base.markup import plain, table
from ..columns import Column, number, side_notes, table_of
from ..record import NOT_FINITE, Count, KernelRow, Positive, Reading, Record, Times, require_pairs
from ..statistics import Cells, Estimate, paired_speedup, timed_samples, tokens_a_second, with_interval

CHECKED_THREADS = 2
CORES = (4, 8, 16, 32)
ASSUMED_BANDWIDTHS = (100e9, 300e9)  # bytes a second: about a desktop's two channels of DDR5, and a server's eight


class ScalingSettings(Struct):
    n_gen: int
    repetitions: int
    probe_threads: int
    read_bytes_per_s: Positive  # on all the usable cores
    two_thread_read_bytes_per_s: Positive


class ScalingRow(KernelRow, kw_only=True):
    bytes_per_token: Count
    one_thread_ts: Positive
    two_thread_ts: float
    one_thread_ns: Times
    two_thread_ns: Times
    logits_finite: bool

    def __post_init__(self) -> None:
        require_pairs(self.one_thread_ns, self.two_thread_ns)

    @property
    def fault(self) -> str | None:
        return None if self.logits_finite else NOT_FINITE

    def projected_ts(self, cores: float, bandwidth: float) -> float:
        return min(cores * self.one_thread_ts, bandwidth / self.bytes_per_token)

    def cores_at_limit(self, bandwidth: float) -> float:
        return bandwidth / self.bytes_per_token / self.one_thread_ts


class Scaling(Record[ScalingSettings, ScalingRow], tag="scaling"):
    TITLE = "More cores"
    IS_TIMED = True
    THREADS = CHECKED_THREADS

    @property
    def occasion(self) -> str:
        return f"tg{self.settings.n_gen} on {self.model.name}, {self.isa}"

    @property
    def bandwidths(self) -> dict[str, float]:
        own = self.settings
        measured = f"{own.read_bytes_per_s / 1e9:.0f} GB/s, as measured on {own.probe_threads} cores"
        return {measured: own.read_bytes_per_s} | {f"{b / 1e9:.0f} GB/s, assumed": b for b in ASSUMED_BANDWIDTHS}

    def check(self, row: ScalingRow) -> Estimate:
        """The measured speed on two threads, over the one projected from one thread."""
        projected = row.projected_ts(CHECKED_THREADS, self.settings.two_thread_read_bytes_per_s)
        return Estimate(*paired_speedup(row.one_thread_ns, row.two_thread_ns)).times(row.one_thread_ts / projected)

    def table(self) -> list[str]:
        measured: list[Column[ScalingRow]] = [
            ("kernel", lambda r: r.label),
            ("isa", lambda r: r.isa),
            ("MB a token", lambda r: number(r.bytes_per_token, ".0f", 1e-6)),
            ("t/s on 1 thread", lambda r: number(r.one_thread_ts, ".1f")),
            ("projected for 2", lambda r: number(r.projected_ts(2, self.settings.two_thread_read_bytes_per_s), ".1f")),
            ("measured on 2", lambda r: number(r.two_thread_ts, ".1f")),
            ("measured over projected (95%)", lambda r: self.check(r).text(".2f", "x")),
        ]
        parts = [plain(f"The check, measured on {self.model.label}:"), table_of(self.rows, measured)]
        parts += [
            "**The rest is a projection, not a measurement.** Each core adds the rate of the first, up to the memory's "
            "limit. Barriers, shared caches and small matrices will all make real speeds lower."
        ]
        for title, bandwidth in self.bandwidths.items():
            lines = [
                [
                    row.label,
                    *(f"{row.projected_ts(n, bandwidth):.0f}" for n in CORES),
                    f"{row.cores_at_limit(bandwidth):.1f}",
                ]
                for row in self.rows
            ]
            header = ["kernel", *(f"{n} cores" for n in CORES), "cores at the limit"]
            parts += [f"Projected t/s with {title}:", table(header, lines)]
        return parts + side_notes(self, self.rows)

    def readings(self) -> Iterable[Reading]:
        for row in self.rows:
            for name, times in (("t/s on 1 thread", row.one_thread_ns), ("t/s on 2 threads", row.two_thread_ns)):
                yield Reading(row.label, name, tokens_a_second(self.settings.n_gen, times))

    def derived(self, row: ScalingRow) -> Cells:
        found = with_interval("measured_over_projected", self.check(row))
        assumed = {f"{bandwidth / 1e9:.0f}_gb_per_s": bandwidth for bandwidth in ASSUMED_BANDWIDTHS}
        for name, bandwidth in ({"measured_bandwidth": self.settings.read_bytes_per_s} | assumed).items():
            found[f"cores_at_{name}"] = row.cores_at_limit(bandwidth)
            found |= {f"projected_{cores}_cores_at_{name}_ts": row.projected_ts(cores, bandwidth) for cores in CORES}
        return found

    def samples(self, row: ScalingRow) -> Iterable[Cells]:
        for threads, times in ((1, row.one_thread_ns), (CHECKED_THREADS, row.two_thread_ns)):
            yield from (sample | {"n_threads": threads} for sample in timed_samples(times, self.settings.n_gen))
