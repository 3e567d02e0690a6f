"""Workspace storage. No other package knows the directory layout, which docs/storage.md describes."""
