"""Studying the idea: measurements, their records and the report. Nothing that runs a model imports this."""
