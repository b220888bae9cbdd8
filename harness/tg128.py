"""`bitstate tg128`, after any setting up that it needs."""

from _environment import run

run("tg128")
