"""The join rules of `reader_version` 1, with which format-1 runs find their rows. Frozen."""
