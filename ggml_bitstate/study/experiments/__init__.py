"""The measurements, one module each. records/kinds has their records."""
