"""Whole jobs of template matching: from NumPy images to NumPy hits.

`tuning` is not imported here, so that a search does not wait for optax.
"""

from jhough.matcher.drawing import circle, filled, polygon, rectangle
from jhough.matcher.locating import locate
from jhough.matcher.maps import score_map
from jhough.matcher.rectifying import rectify
from jhough.matcher.search import match, match_each
from jhough.matcher.template import Template, make_template
from jhough.runtime.located import Located

__all__ = [
    "Located",
    "Template",
    "circle",
    "filled",
    "locate",
    "make_template",
    "match",
    "match_each",
    "polygon",
    "rectangle",
    "rectify",
    "score_map",
]
