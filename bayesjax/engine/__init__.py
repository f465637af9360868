"""Running a function of one problem over a batch: shapes, tiles and precision, no statistics."""
