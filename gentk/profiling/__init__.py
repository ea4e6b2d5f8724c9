"""Measuring time, arithmetic and memory."""
