"""Metrics of images, masks and captions."""
