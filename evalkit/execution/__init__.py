"""Planning and executing runs. A run's pending work is its frozen plan minus its stored results."""
