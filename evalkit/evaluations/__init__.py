"""Saved evaluations: weighted metrics with a threshold, for one dataset and one app or prompt."""
