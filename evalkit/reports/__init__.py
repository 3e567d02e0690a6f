"""Scheduled reports: a run, its gates against earlier runs, and the files that publish the outcome."""
