"""The hardware cores: their generator, their simulation and their synthesis."""
