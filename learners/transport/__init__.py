"""The state-transport board: words of swaps, and the arms that learn to follow them."""
