"""Word times for a text that is already known."""
