"""Small inputs that the tests of files, scoring and pictures share."""

import cv2
import numpy as np
from hypothesis import strategies as st

from jhough import Hits


def make_hits(box, score=None, label="cell"):
    """Upright hits with these boxes, best first."""
    box = np.reshape(box, (-1, 4)).astype(np.float32)
    ones = np.ones(len(box), np.float32)
    return Hits(
        xy=(box[:, :2] + box[:, 2:]) / 2,
        box=box,
        corners=box[:, [[0, 1], [2, 1], [2, 3], [0, 3]]],
        score=np.float32(np.arange(len(box), 0, -1) if score is None else score),
        probability=ones * np.nan,
        angle=ones * 0,
        scale=ones,
        contrast=ones,
        label=np.broadcast_to(np.asarray(label, str), len(box)),
    )


def write_image(path, pixels=None):
    """Writes an image, by default black and 200 wide by 100 high, and its folders."""
    pixels = np.zeros((100, 200), np.uint8) if pixels is None else pixels
    return write(path, cv2.imencode(path.suffix.lower(), pixels)[1].tobytes())


def write(path, content):
    """Writes text or bytes, and the folders above them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@st.composite
def damaged(draw, content):
    """The bytes with a stretch of them cut out, overwritten or added."""
    start = draw(st.integers(0, len(content) - 1))
    end = start + draw(st.sampled_from([0, 1, 2, 8, len(content)]))
    filler = st.binary(max_size=4) | st.sampled_from(
        [b"null", b"[]", b"{}", b'"', b"-1", b"1e999", b"\n", b",", b"/", b"..", b":", b"<"]
    )
    return content[:start] + draw(filler) + content[end:]
