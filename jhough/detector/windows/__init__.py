"""The window detector: hard words on a pyramid, and one vote table for each aspect ratio."""
