"""The result objects that the public API returns, one module for each type."""
