"""Frozen pydantic models for definitions, requests and run records."""
