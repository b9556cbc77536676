"""Fitting one trial on local files."""
