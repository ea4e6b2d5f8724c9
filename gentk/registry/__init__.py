"""The hook specifications, and the discovery of installed plugins."""
