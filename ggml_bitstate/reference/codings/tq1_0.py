"""base_3, with runs twice as long."""

from functools import partial

from . import base_3

_RUNS = ((0, 32, 5), (32, 16, 5), (48, 4, 4))
decode, encode = partial(base_3.decode, runs=_RUNS), partial(base_3.encode, runs=_RUNS)
