"""The state sets on a GPU, beside an int8 kernel. An experiment on matrices, and no back end."""
