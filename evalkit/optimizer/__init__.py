"""Prompt optimization. `service` has the search loop, and the other modules implement its steps."""
