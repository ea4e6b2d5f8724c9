"""The device and precision, and batches on that device."""
