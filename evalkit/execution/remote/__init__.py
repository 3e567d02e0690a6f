"""Execution of app calls and scorers on a process pool or a Dask cluster."""
