"""One file for each loss, and for each family of them."""
