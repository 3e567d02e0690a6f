"""Renderers of blocks. All escaping of user text happens here."""
