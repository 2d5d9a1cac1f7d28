"""Small inputs that the tests of files, scoring and pictures share."""

import functools
from pathlib import Path

import cv2
import jax
import numpy as np
from hypothesis import strategies as st

import jhough
from jhough import Hits

# A model of `scenes(range(20, 24))`, for the tests that need one but do not test training.
MODEL_FILE = Path(__file__).parent / "formats/2/dense.npz"
# For a large program that runs once or twice: it compiles in half the time.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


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


def scene(seed):
    """A noisy image with one ring and one cross, their boxes and their labels."""
    rng = np.random.default_rng(seed)
    image = rng.integers(60, 80, (80, 112), np.uint8)
    centres = rng.permutation([(28, 40), (84, 40)]) + rng.integers(-8, 9, (2, 2))
    cv2.circle(image, centres[0], 11, 220, 3)
    cv2.drawMarker(image, centres[1], 220, cv2.MARKER_CROSS, 22, 3)
    return image, np.hstack([centres - 16, centres + 16]), ["ring", "cross"]


def scenes(seeds):
    """A data set of such scenes."""
    return jhough.make_dataset(*zip(*map(scene, seeds), strict=True))


def ring():
    """A picture of the ring alone."""
    image, ((x0, y0, x1, y1), _), _ = scene(0)
    return image[y0:y1, x0:x1]


def write_image(path, pixels=None):
    """Writes an image, by default black and 200 wide by 100 high, and its folders."""
    pixels = np.zeros((100, 200), np.uint8) if pixels is None else pixels
    return write(path, cv2.imencode(path.suffix.lower(), pixels)[1].tobytes())


def write(path, content):
    """Writes text or bytes, and the folders above them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def lay_out(folder, files):
    """Writes files by their paths in a folder; None stands for a black image."""
    for name, content in files.items():
        write_image(folder / name) if content is None else write(folder / name, content)
    return folder


def write_video(path, frames, codec="MJPG"):
    """Writes RGB or grey frames as a video of ten frames a second."""
    size = frames[0].shape[1::-1]
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), 10, size)
    for frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    writer.release()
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
