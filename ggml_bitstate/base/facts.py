"""What identifies a tree, a build and a model. Every record keeps these."""

from dataclasses import dataclass

from msgspec import UNSET, Struct, UnsetType


@dataclass(frozen=True)
class Tree:
    name: str
    revision: str
    own_types: bool
    hadamard: bool
    patches: list[str]
    skipped: list[str]


@dataclass(frozen=True)
class TreeFacts(Tree):
    legacy_q2_0: bool = False  # its Q2_0 has groups of 128


class BuildFacts(Struct, frozen=True):
    id: str
    tree: TreeFacts
    patches_id: str
    kernels_id: str
    compiler: str
    flags: list[str]
    ops_off: list[str] | UnsetType = UNSET  # those that did not pass their trial on the tree
    native: bool | UnsetType = UNSET  # whether ggml, and so stock, was compiled for the CPU that it ran on
    variables: dict[str, str] | UnsetType = UNSET  # that turned parts of our code off


STAND_INS = {"random": "stand-in with random weights", "trained": "trained stand-in"}


class ModelFacts(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    title: str = ""
    architecture: str
    types: list[str]
    legacy: bool = False
    stand_in: str | None
    file_bytes: int
    ternary_weights: int
    experts: int | UnsetType = UNSET  # in a layer, if it is a mixture

    @property
    def label(self) -> str:
        return f"{self.name} ({STAND_INS.get(self.stand_in or '') or self.title or self.architecture})"
