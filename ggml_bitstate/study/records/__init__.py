"""Reads and writes results, and shows them as tables and plots. It imports nothing that builds or runs."""
