"""`bitstate build`, after any setting up that it needs."""

from _environment import run

run("build")
