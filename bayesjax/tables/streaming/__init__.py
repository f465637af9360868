"""Tables that are read in chunks, here or on a Dask cluster, and never held whole."""
