"""Readers of picture, DICOM and volume files."""
