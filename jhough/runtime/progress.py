"""Progress bars on standard error."""

from collections.abc import Iterable

from tqdm.auto import tqdm

# Seconds before a bar appears: quick work prints nothing.
_DELAY = 1.0


def progress_bar[Item](
    items: Iterable[Item], description: str, *, show: bool = True, total: int | None = None
) -> Iterable[Item]:
    """Yields the items, with a bar once the work has proved long."""
    return tqdm(items, description, total=total, disable=not show, delay=_DELAY, leave=False)
