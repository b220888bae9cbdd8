"""The brief's arithmetic and each format's blocks, in numpy. docs/python.md lists the public functions."""
