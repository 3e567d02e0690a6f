"""Introspection of user code: import paths, signatures, and the hashes that version apps and scorers."""
