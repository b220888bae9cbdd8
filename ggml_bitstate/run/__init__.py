"""Running a model. plan.py decides how, and tools/ and llama.py carry that out."""
