"""Suites: run the tasks of a Criteria against several versions, and aggregate their scores."""
