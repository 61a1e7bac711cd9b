"""Statistics, figures and the report."""
