"""Errors whose message is meant for the user."""


class GentkError(Exception):
    """An error that the user can correct. The message names the file or flag and the remedy."""


class DownloadError(GentkError):
    """A required download failed."""
