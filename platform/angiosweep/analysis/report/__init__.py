"""A study as one HTML file: its verdicts, figures, gallery and methods."""
