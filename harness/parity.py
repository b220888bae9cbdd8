"""`bitstate parity`, after any setting up that it needs."""

from _environment import run

run("parity")
