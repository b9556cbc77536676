"""Recognising how a set is laid out, and listing which mask belongs to which image."""
