"""llama.cpp's own programs. command.py has the steps from a command line to a running tool, in order."""
