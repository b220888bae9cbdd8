"""Fetching, patching and compiling. Nothing here runs a kernel."""
