"""Messages to the user, which go to standard error so that results can be piped."""

import sys

from tqdm import tqdm


def print_message(message: str) -> None:
    """Prints one line, above any progress bar."""
    tqdm.write("jhough: " + " ".join(message.splitlines()), file=sys.stderr)
