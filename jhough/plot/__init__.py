"""Pictures of results. Each function returns a matplotlib Figure and touches no global state."""

from jhough.plot.charts import curves, descent
from jhough.plot.scenes import hits, template, vote_tables, votes

__all__ = ["curves", "descent", "hits", "template", "vote_tables", "votes"]
