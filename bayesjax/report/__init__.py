"""Comparing routes, plots, pages and export. Matplotlib and xarray load only on use."""
