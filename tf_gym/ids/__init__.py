"""The environment ids: all that shared code may know about one, and where to find it."""
