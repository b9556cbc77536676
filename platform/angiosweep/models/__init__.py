"""The networks, one to a file, and their registry."""
