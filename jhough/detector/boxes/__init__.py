"""The box detector: soft words on one map, and one vote table for boxes of every size and shape."""
