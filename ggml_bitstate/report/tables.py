"""Each kind of record as Markdown, for the terminal and for the report."""

from collections.abc import Callable, Sequence

from ..display.markup import plain, table
from ..experiments.microbench import STAGES
from ..kernels.names import head_notice
from ..measure.checks import failures, fault
from ..measure.crossover import crossovers
from ..measure.records import Record, Row
from ..models.model import STAND_INS

_PATCHED = "this project's patch 0001, not PrismML's kernel"
Column = tuple[str, Callable[[Row], object]]


def field(name: str, spec: str = "", scale: float = 1, missing: str = "") -> Callable[[Row], str]:
    def show(row: Row) -> str:
        value = row.get(name)
        return missing if value is None else format(value * scale, spec) if spec else str(value)

    return show


def ratio(name: str) -> Callable[[Row], str]:
    """With its 95% interval, and no winner where that holds 1."""

    def show(row: Row) -> str:
        if row.get(name) is None:
            return ""
        low, high = row[f"{name}_low"], row[f"{name}_high"]
        if low is None or low == high:
            return f"{row[name]:.2f}x"
        return f"{row[name]:.2f}x ({low:.2f}-{high:.2f}{', a tie' if low <= 1 <= high else ''})"

    return show


def label(row: Row) -> str:
    return str(row["kernel"] if row.get("head", "dense") == "dense" else f"{row['kernel']} + {row['head']}")


def model_label(record: Record) -> str:
    model = record["model"]
    return f"{model['name']} ({STAND_INS.get(model['stand_in']) or model.get('title') or model['architecture']})"


def of(rows: Sequence[Row], columns: Sequence[Column]) -> str:
    """Columns with nothing in them are left out."""
    shown = [(header, cells) for header, show in columns if any(cells := [show(row) for row in rows])]
    return table([header for header, _ in shown], list(zip(*(cells for _, cells in shown), strict=True)))


def stock_note(record: Record) -> str:
    tree = record["build"]["tree"]
    patched = not tree["own_types"] and record["model"]["types"] != ["Q2_0"]
    path = _PATCHED if patched else "the tree's own path"
    if tree.get("legacy_q2_0"):
        path = "the tree's own path" if tree["own_types"] or record["model"].get("legacy") else _PATCHED
        path += ". Mainline is this tree's Q2_0, which has groups of 128"
    return plain(f"Tree: {tree['name']}. Stock is {path}.")


def _check(kind: str, passed: str) -> Column:
    return "check", lambda row: "failed" if fault(kind, row) else passed


def failure_notes(record: Record) -> list[str]:
    return [f"**{plain(failure)}.**" for failure in failures(record)]


def _head_notes(rows: list[Row]) -> list[str]:
    heads = dict.fromkeys(row["head"] for row in rows if row["head"].startswith("planes"))
    return [plain(f"Note: {head_notice(head)}") for head in heads]


def tg128(record: Record) -> list[str]:
    rows, settings = record["rows"], record["settings"]
    columns: list[Column] = [
        ("kernel", label),
        ("isa", field("isa")),
        ("t/s", lambda row: f"{row['avg_ts']:.1f} ± {row['stddev_ts']:.1f}"),
        ("vs stock (95%)", ratio("speedup")),
        ("vs mainline", ratio("speedup_mainline")),
        ("vs dense head", ratio("speedup_head")),
        ("p50/p95/p99 ms", lambda r: "/".join(field(f"latency_p{p}_ms", ".1f")(r) for p in (50, 95, 99)).strip("/")),
        ("roofline", field("roofline_share", ".0%")),
        ("load s", field("load_seconds", ".1f")),
        ("RSS MB", field("peak_rss_bytes", ".0f", 1e-6)),
        ("share", field("kernel_share", ".3g")),
        _check("tg128", passed=""),
    ]
    title = (
        f"{rows[0]['test']} on {model_label(record)}, {settings['n_threads']} threads, "
        f"{settings['repetitions']} repetitions; read bandwidth {rows[0]['read_bytes_per_s'] / 1e9:.1f} GB/s."
    )
    if 0 < settings["n_gen"] < 128:
        title += " Fewer tokens than TG128."
    return [f"{plain(title)} {stock_note(record)}", of(rows, columns), *failure_notes(record), *_head_notes(rows)]


def token_split(row: Row) -> dict[str, float]:
    """The median token's milliseconds, by the instrumented run's shares.

    `unsplit` is all of stock's matmuls; for our kernels, their waits.
    """
    scale = 1000 / row["median_ts"] / sum(row["op_ms"].values())
    ops, stages = ({name: ms * scale for name, ms in row[key].items()} for key in ("op_ms", "stage_ms"))
    unsplit = max(0.0, ops.pop("ternary", 0) - sum(stages.values()))
    split = {stage: stages.get(stage, 0.0) for stage in STAGES}
    return split | {"unsplit": unsplit, "dense head": ops.pop("head", 0.0), "other ops": sum(ops.values())}


def cost_split(record: Record) -> list[str]:
    rows = [{"kernel": label(row), **{k: ms or None for k, ms in token_split(row).items()}} for row in record["rows"]]
    columns = [("kernel", label), *((name, field(name, ".2f")) for name in list(rows[0])[1:])]
    title = "Milliseconds of the median token, by thread 0's shares. Unsplit is stock's matmuls, or a kernel's waits."
    return [title, of(rows, columns)]


def parity(record: Record) -> list[str]:
    rows = record["rows"]
    spread = ("median_kld", "p99_kld", "max_kld")
    quality: list[Column] = [
        ("Mean KLD", field("mean_kld", ".4f", missing="not finite")),
        ("median/99%/max", lambda row: "/".join(field(name, ".4f")(row) for name in spread)),
        ("Same top p", field("same_top", ".1%")),
        ("PPL", field("ppl", ".2f")),
        ("Mean KLD vs f32", field("mean_kld_f32", ".4f")),
        ("Same top vs f32", field("same_top_f32", ".1%")),
        ("top-1 vs dense head", field("head_top1", ".1%")),
        ("top-40 recall", field("head_recall", ".2%")),
        ("rows rescored", field("head_rescored", ".0f")),
        ("tokens cut", field("head_cut", ".0%")),
    ]
    title = f"Parity with stock on {model_label(record)}, {record['settings']['n_tokens']} tokens. "
    if record["model"]["stand_in"] == "random":
        title, quality = title + "On random weights no quality figure is meaningful, so none is shown.", []
    else:
        first = rows[0]
        title += (
            f"Stock: perplexity {field('ppl_stock', '.2f')(first)}, mean KLD {field('stock_kld_f32', '.4f')(first)} "
        )
        title += f"from f32, whose perplexity is {field('ppl_f32', '.2f')(first)}."
        title += "" if first["quality_meaningful"] else " Warning: that is absurd, so these figures are not meaningful."
    checks = [("max matmul error", field("max_matmul_error", ".1e")), ("share", field("kernel_share", ".3g"))]
    columns = [("kernel", label), ("isa", field("isa")), *quality, *checks, _check("parity", "passed")]
    return [f"{plain(title)} {stock_note(record)}", of(rows, columns), *failure_notes(record), *_head_notes(rows)]


def _sweep(rows: list[Row], sweep: str, regime: str, by: str, title: str) -> list[str]:
    chosen = [row for row in rows if (row["sweep"], row["regime"]) == (sweep, regime)]
    speed = {(row["kernel"], row[by]): f"{row['gweights_per_s']:.3g}" for row in chosen}
    kernels, values = (list(dict.fromkeys(key[i] for key in speed)) for i in (0, 1))
    cells = [[kernel, *(speed.get((kernel, value), "") for value in values)] for kernel in kernels]
    return [f"{title}, {regime} (G weights/s):", table(["kernel", *map(str, values)], cells)] if chosen else []


def microbench(record: Record) -> list[str]:
    rows = record["rows"]
    absent = "not available"
    speed: list[Column] = [
        ("kernel", label),
        ("G weights/s", field("gweights_per_s", ".1f")),
        ("ns/group", field("ns_per_group", ".2f")),
        ("vs stock (95%)", ratio("speedup")),
        ("vs Q2_0", field("speedup_mainline", ".2f")),
        ("vs TQ2_0", field("speedup_tq2_0", ".2f")),
        ("vs int8", field("speedup_int8", ".2f")),
        ("of read", field("roofline_share", ".0%")),
        ("GB/s", field("bytes_per_s", ".1f", 1e-9)),
        ("cycles/row", field("cycles_per_row", ".0f")),
        ("cycles/weight", field("cycles_per_weight", ".3f")),
    ]
    work: list[Column] = [
        ("kernel", label),
        *((stage, field(f"{stage}_ns", ".3f")) for stage in STAGES),
        ("G popcounts/s", field("popcounts_per_s", ".1f", 1e-9)),
        ("table accesses", field("table_accesses", ".0f")),
        ("depth", field("depth", ".1f")),
        ("IPC", field("ipc", ".2f", missing=absent)),
        ("uops", field("uops", ".1f", missing=absent)),
        ("L1 misses", field("l1_misses", ".2f", missing=absent)),
        ("LLC misses", field("llc_misses", ".2f", missing=absent)),
    ]
    first = rows[0]
    parts = [
        plain(
            f"One thread, {record['settings']['isa']}, encoding included, on activations from {model_label(record)}: "
            f"{first['unique_states']:.1f} states in a tile, {first['nonzero_buckets']:.1f} non-zero buckets in a row. "
            f"Cycles are {first['cycles_source']}."
        )
        + f" {stock_note(record)}"
    ]
    for regime in ("stream", "cache"):
        headline = [row for row in rows if (row["sweep"], row["regime"]) == ("headline", regime)]
        parts += [f"6144 x 2048, {regime}:", of(headline, speed)]
    parts += ["Nanoseconds and work for each group of 128 weights, 6144 x 2048, cache:", of(headline, work)]
    for regime in ("stream", "cache"):
        parts += _sweep(rows, "reuse", regime, "rows", "Row reuse N")
        found = crossovers(rows, regime)
        parts += [f"Crossover N, {regime}:", of(found, [(key, field(key)) for key in found[0]])] if found else []
        parts += _sweep(rows, "width", regime, "cols", "Width")
    parts += _sweep(rows, "states", "cache", "states", "States in a tile")
    parts += _sweep(rows, "zeros", "cache", "zeros", "Zero weights of 128")
    parts += _sweep(rows, "precision", "cache", "rows", "Fractional bits of lns, at 2048 rows")
    return parts + _sweep(rows, "dial", "cache", "rows", "The dial of bitstate-fine, at 2048 rows")


def activations(record: Record) -> list[str]:
    columns: list[Column] = [("layer", field("layer"))]
    for key, name in (("fixed", "base 74"), ("gain", "gain")):
        columns += [(f"states, {name}", field(f"states_{key}", ".1f"))]
        columns += [(f"{what}, {name}", field(f"{what}_{key}", ".2%")) for what in ("saturation", "underflow", "error")]
    title = f"Inputs of the ternary matrices of {model_label(record)}, by tile of 128."
    return [plain(title), of(record["rows"], columns)]


def precision(record: Record) -> list[str]:
    columns = [("sums", field("case")), ("fractional bits", field("bits"))]
    columns += [("relative RMS error", field("error", ".3g")), ("wrong sign", field("wrong_sign", ".2%"))]
    title = (
        f"Pure-LNS sums of one tile against exact sums of the same codes, on activations from {model_label(record)}. "
        "Cancelling sums are the 2% nearest zero. The encoding row is LNS8's own error against FP64."
    )
    return [plain(title), of(sorted(record["rows"], key=lambda row: row["case"] != "ordinary"), columns)]


def head_bounds(record: Record) -> list[str]:
    columns = [("bound", field("bound")), ("in deviations of the logits", field("in_deviations", ".2f"))]
    columns += [("rows passed, k = 1", field("passed_top1", ".0f")), ("k = 40", field("passed_top40", ".0f"))]
    title = f"Of the {record['rows'][0]['head_rows']} head rows of {model_label(record)}, on its own hidden states."
    return [plain(title), of(record["rows"], columns)]


KINDS: dict[str, tuple[str, Callable[[Record], list[str]]]] = {
    "tg128": ("Speed in llama.cpp", tg128),
    "parity": ("Quality", parity),
    "microbench": ("Microbenchmark", microbench),
    "precision": ("Pure-LNS error", precision),
    "activations": ("Activations", activations),
    "head-bounds": ("Bounds of the planes head", head_bounds),
}
