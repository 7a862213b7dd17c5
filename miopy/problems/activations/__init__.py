"""One file for each activation, and for each family of them."""
