"""Formulas: parsed here and never handed to Python, so they cannot run code."""
