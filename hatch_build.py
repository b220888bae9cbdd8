"""Puts the built tree into the wheel, when harness/wheel.py names one. Any other wheel holds the sources alone."""

import os
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Prebuilt(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if folder := os.environ.get("BITSTATE_PREBUILT"):
            build_data["force_include"][folder] = "ggml_bitstate/prebuilt"
            build_data |= {"pure_python": False, "tag": f"py3-none-{os.environ['BITSTATE_PLATFORM']}"}
