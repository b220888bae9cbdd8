"""The commands that measure single matrices: `microbench`, `rtl` and `gpu`."""

from argparse import Namespace

from ...base.errors import BitStateError
from ...base.kernel_names import BITSTATE, INT8, TREE_DOTS, Kernel
from ...base.messages import log
from ...build.builder import is_built
from ...verify.tree_trial import trusted_build
from ..experiments import gpu, hardware, microbench, spans
from ..gpu.device import Gpu
from ..measure.capture import capture, pooled
from ..records.files import check_folder
from ..rtl import tools as rtl_tools
from ..rtl.choices import chosen_designs
from ..rtl.synthesis import first_buffer
from .inputs import kernels_from_files, rig_for_activations
from .outputs import deliver


def _contender(name: str) -> str:
    Kernel.require_among(name, microbench.EVERY_KERNEL)
    return name if name in TREE_DOTS else Kernel(name)


def _spans(options: Namespace) -> int:
    for name in (kernels := options.kernel or [BITSTATE]):
        Kernel.require_among(name, spans.SWEPT_KERNELS)
    rig = rig_for_activations(options, spans.model_for(options.quick))
    rounds = options.repetitions or microbench.default_rounds(options.quick)
    record = spans.measure(rig, list(map(Kernel, kernels)), rounds, options.quick)
    return deliver([record], rig.model, options)


def run_microbench(options: Namespace) -> int:
    custom = microbench.custom_cases(
        options.rows,
        options.width,
        options.zeros,
        options.states,
        options.tokens,
        options.zero_inputs,
        options.row_scales,
    )
    if options.spans and (custom or options.kernel_file):
        raise BitStateError(
            "--spans has matrices and kernels of its own: leave it out, or --kernel-file and the flags for your own "
            "cases, such as --rows."
        )
    if options.spans:
        return _spans(options)
    kernels, from_files = list(map(_contender, options.kernel or ())), kernels_from_files(options)
    if from_files:
        kernels = [*from_files, *(kernels or (INT8, BITSTATE))]
        custom = custom or microbench.custom_cases([microbench.HEADLINE_ROWS])
    rounds = options.repetitions or microbench.default_rounds(options.quick)
    if custom and not (options.model or options.model_flag):
        check_folder(options.results)
        wants_tree = options.source or is_built(options.source) or any(name in TREE_DOTS for name in kernels)
        model, made = None, trusted_build(options.source) if wants_tree else None
        groups = microbench.gaussian_groups()
    else:
        rig = rig_for_activations(options, "demo")
        model, made, groups = rig.model, rig.build, pooled(capture(rig))
    facts = model.describe() if model else microbench.GAUSSIAN
    record = microbench.measure(made, facts, groups, kernels or None, rounds, options.quick, options.isa, custom)
    return deliver([record], model, options)


def run_rtl(options: Namespace) -> int:
    designs = chosen_designs(options.cores, options.lanes, options.spans, options.rows, options.quick)
    liberty = options.liberty or rtl_tools.DEFAULT_LIBERTY
    rtl_tools.require(*rtl_tools.PACKAGES, liberty=liberty)
    first_buffer(liberty)
    check_folder(options.results)
    if options.emit:
        log.info(f"wrote {len(hardware.emit(designs, options.emit))} cores to {options.emit}")
    rig = rig_for_activations(options, "demo-rows")
    record = hardware.measure(rig, designs, liberty, options.quick)
    return deliver([record], rig.model, options)


def run_gpu(options: Namespace) -> int:
    device = Gpu()
    check_folder(options.results)
    return deliver([gpu.measure(device, options.repetitions)], None, options)
