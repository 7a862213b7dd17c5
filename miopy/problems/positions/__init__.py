"""One file for each position embedding."""
