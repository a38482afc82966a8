"""Episodes and the store that holds them."""
