"""The blocks of each result type, one module for each type."""
