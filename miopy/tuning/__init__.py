"""Measuring solutions with `find`, and the database that keeps the results."""
