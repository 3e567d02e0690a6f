"""Table readers, one module per source format. `dispatch.read_table` selects among them."""
