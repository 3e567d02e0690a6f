"""Built-in scorers that need no judge model, one module for each family."""
