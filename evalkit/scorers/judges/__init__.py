"""Scorers that call a judge model."""
