"""Small records with the figures that a test asks for."""

import msgspec
import numpy as np
from conftest import ROOT

from ggml_bitstate.base.isas import Isa
from ggml_bitstate.base.kernel_names import Kernel
from ggml_bitstate.study.records.evidence import Evidence
from ggml_bitstate.study.records.files import load_records
from ggml_bitstate.study.records.kinds.microbench import Microbench, MicroSettings
from ggml_bitstate.study.records.kinds.microbench_rows import MicroRow
from ggml_bitstate.study.records.kinds.precision import PrecisionRow
from ggml_bitstate.study.records.kinds.spans import SpanRow, Spans, SpanSettings
from ggml_bitstate.study.report import verdict

RELEASED = load_records(ROOT / "tests/study/records/format-1")[0]
DECODE, PRECISION, PARITY = (RELEASED[f"{name}.json"] for name in ("tg128-decode", "precision", "parity-lns"))
ORIGIN = {name: getattr(DECODE, name) for name in ("created", "machine", "build", "model")}
NOISE = np.linspace(0.96, 1.04, 9)  # its median's interval is 0.97 to 1.03
changed = msgspec.structs.replace


def micro_row(kernel, ns=1000, sweep="headline", regime="cache", shares=(0, 0, 1, 0, 0), noise=NOISE, **more):
    shares = np.broadcast_to(shares, (len(NOISE), 5))
    stage_ns = dict(zip((f"{stage}_ns" for stage in verdict.STAGES), np.median(shares, axis=0) * ns, strict=True))
    case = {"sweep": sweep, "regime": regime, "rows": 2048, "cols": 2048, "zeros": 42, "states": None}
    rest = {"unique_states": 40, "nonzero_buckets": 30, "gweights_per_s": 1, "bytes_moved": 1, "bytes_per_s": 1}
    return MicroRow(
        kernel=kernel,
        ns_per_group=ns,
        samples_ns=list(ns * noise),
        stage_shares=shares.tolist(),
        **case | rest | stage_ns | more,
    )


def steady(kernel, **options):
    return micro_row(kernel, noise=np.ones(len(NOISE)), **options)


def micro(*rows, isa="avx2"):
    rows = [*rows, micro_row("bitstate", 1e-3)]  # without which no record answers
    return Microbench(**ORIGIN, settings=MicroSettings(9, False, Isa(isa), 1e9), rows=rows)


def evidence(*records):
    return Evidence({str(i): record for i, record in enumerate(records)})


def precision(ordinary, cancelling):
    """Errors by bits, beside an encoding whose own allows them 1%."""
    rows = [PrecisionRow(case="encoding", bits=None, error=0.04, wrong_sign=0, sums=9)]
    for case, errors in {"ordinary": ordinary, "cancelling": cancelling}.items():
        rows += [
            PrecisionRow(case=case, bits=bits, error=e, error_low=0.97 * e, error_high=1.03 * e, wrong_sign=0, sums=9)
            for bits, e in errors.items()
        ]
    return changed(PRECISION, rows=rows)


def parity(tokens=512, kld=0.01, same_top=1.0, kernel="bitstate", encoding=msgspec.UNSET, **others_kld_f32):
    by_token = np.repeat(np.resize(kld * np.array([0.8, 1.2]), tokens // 8), 8).tolist()
    figures = {"n_tokens": tokens, "mean_kld": kld, "mean_kld_f32": kld, "same_top": same_top}
    first = changed(PARITY.rows[0], kernel=Kernel(kernel), encoding=encoding, **figures)
    rows = [first, *(changed(first, kernel=Kernel(name), mean_kld_f32=own) for name, own in others_kld_f32.items())]
    return changed(PARITY, rows=rows, kld=[by_token] * len(rows), settings=changed(PARITY.settings, n_tokens=tokens))


def decode(isa="avx2", created="2027-01-01T00:00:00+00:00", study=msgspec.UNSET, encoding=msgspec.UNSET, **speeds):
    """Stock has a speed of 1."""
    rows = [changed(DECODE.rows[0], samples_ns=[1000] * 9)]
    for name, speed in speeds.items():
        own = {"isa": Isa(isa), "median_ts": speed, "samples_ns": list(1000 / speed * NOISE), "encoding": encoding}
        rows.append(changed(DECODE.rows[0], kernel=Kernel(name), stored_ratios={}, **own))
    return changed(DECODE, rows=rows, steps_us=[[]] * len(rows), created=created, study=study)


def span_row(span, regime, low, high, kernel="bitstate"):
    ratio = {"speedup_int8": (low + high) / 2, "speedup_int8_low": low, "speedup_int8_high": high}
    case = {"matrix": "m", "rows": 1, "cols": 512, "zero_inputs": 0, "regime": regime, "span": span, "wide": True}
    return SpanRow(kernel=Kernel(kernel), gweights_per_s=1, int8_gweights_per_s=1, stored_ratios=ratio, **case)


def spans(isa, *rows):
    return Spans(**ORIGIN, settings=SpanSettings(9, False, Isa(isa)), rows=list(rows))


def on(name, record, **fields):
    """The same record, of another model."""
    return changed(record, model=changed(record.model, name=name, id=name), **fields)


def failed(record):
    """Of decoding or of parity."""
    fault = {"logits_finite": False} if hasattr(record, "steps_us") else {"max_matmul_error": 1.0}
    return changed(record, rows=[changed(row, **fault) for row in record.rows])


def disturbed(record):
    return changed(record, rows=[*record.rows, steady("int8", ns=2000), steady("int8", regime="stream")])
