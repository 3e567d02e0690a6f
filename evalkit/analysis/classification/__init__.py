"""Classification metrics for outputs that are class labels."""
