"""The names of what the microbenchmark times."""

from ...base.kernel_names import READ, TREE_DOTS, Kernel


class ContenderName(str):
    """A kernel, with its dial as it was written, or one of TREE_DOTS, or READ."""

    def __new__(cls, text: str) -> "ContenderName":
        if text not in (*TREE_DOTS, READ):
            Kernel(text)
        return super().__new__(cls, text)
