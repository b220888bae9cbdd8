"""Tables and figures, knowing nothing of what is in them."""
