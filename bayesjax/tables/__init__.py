"""Regressions on tables: files and frames in, labelled results out."""
