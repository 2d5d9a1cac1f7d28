"""Messages to the user, which go to standard error so that results can be piped."""

import sys

from tqdm import tqdm


def say(message: str) -> None:
    """Prints one line, above any progress bar."""
    tqdm.write("jhough: " + " ".join(message.splitlines()), file=sys.stderr)
