"""The passes from a graph of ops to a program of kernels. `pipeline.py` lists them in order."""
