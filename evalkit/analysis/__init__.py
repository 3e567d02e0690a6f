"""Statistics, summaries, comparisons and gates, computed from stored runs."""
