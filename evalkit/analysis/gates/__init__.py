"""The gate and its checks, which decide whether a run passes."""
