"""Times two commits against each other inside llama.cpp, interleaved in one run. `.` is the working tree."""

from _environment import enter

enter()

from ggml_bitstate.study.commands.commits import main  # noqa: E402  (it may only just have been installed)

raise SystemExit(main())
