"""`bitstate study`, after any setting up that it needs."""

from _environment import run

run("study")
