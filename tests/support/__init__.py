"""Data and independent answers that several test files share."""
