"""Reading and writing files: `readers` parse tables, `importers` build runs, and `export` writes them."""
