"""From a file or a frame to columns of numbers and labels."""
