"""The stages that a kernel's time is split into, in the order of enum bs_stage."""

STAGES = {
    "encode": "encoding",
    "build": "state-set building",
    "route": "routing or popcount",
    "reduce": "reduction",
    "materialise": "materialising",
}
