"""The built-in scenes: shaded objects with their true masks, normals, tags and captions."""
