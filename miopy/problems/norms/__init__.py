"""One file for each norm, and one for their family."""
