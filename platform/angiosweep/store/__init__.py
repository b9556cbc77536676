"""Parquet tables and artefacts, on a local folder or S3."""
