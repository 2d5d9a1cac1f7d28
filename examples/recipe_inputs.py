"""Draws the input files of the recipes into the current folder.

Each function returns the true answer, which the tests compare with what the recipe finds.
"""

from pathlib import Path

import cv2
import numpy as np
from skimage import data


def write_image(path, pixels):
    Path(path).parent.mkdir(exist_ok=True)
    pixels = np.uint8(np.round(pixels).clip(0, 255))
    cv2.imwrite(path, pixels[..., ::-1] if pixels.ndim == 3 else pixels)


def write_table(path, header, rows):
    Path(path).write_text("".join(",".join(map(str, row)) + "\n" for row in [header, *rows]))


def screen():
    """A window with six buttons, and a picture of one. Returns that button's box."""
    image = np.full((270, 480, 3), 246, np.uint8)
    image[:30] = 45, 55, 72
    image[46:204, 16:253] = cv2.resize(data.coffee(), (237, 158), interpolation=cv2.INTER_AREA)
    cv2.putText(image, "coffee.png", (16, 20), 0, 0.5, (255, 255, 255), 1, cv2.LINE_AA)
    for row, line in enumerate(["600 x 400 px", "Save before you close?", "Saved 2 hours ago"]):
        cv2.putText(image, line, (270, 62 + 26 * row), 0, 0.5, (40, 40, 40), 1, cv2.LINE_AA)
    for index, word in enumerate(["Open", "Share", "Save", "Scale", "Saved", "Close"]):
        x = 16 + 76 * index
        image[224:252, x : x + 68] = 37, 99, 235
        left = x + 34 - cv2.getTextSize(word, 0, 0.5, 1)[0][0] // 2
        cv2.putText(image, word, (left, 243), 0, 0.5, (255, 255, 255), 1, cv2.LINE_AA)
    write_image("screen.png", image)
    write_image("save.png", image[221:255, 165:239])
    return 165, 221, 239, 255


def belt():
    """A plate that turns and dims as it crosses a video. Returns each frame's x, y and angle."""
    plate = np.full((56, 96), 215, np.uint8)
    cv2.rectangle(plate, (0, 0), (95, 55), 40, 5)
    cv2.circle(plate, (16, 16), 6, 40, -1, cv2.LINE_AA)
    cv2.putText(plate, "LOT 42", (14, 44), 0, 0.65, 40, 2, cv2.LINE_AA)
    write_image("plate.png", plate)
    size, ground = (400, 200), 0.6 * data.gravel()[:200, :400]
    poses = np.linspace((62, 80, -20), (338, 120, 170), 12)
    video = cv2.VideoWriter("belt.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, size, isColor=False)
    for (x, y, angle), light in zip(poses, np.linspace(1, 0.5, len(poses)), strict=True):
        # OpenCV counts from pixels' centres, and jhough from their corners.
        motion = cv2.getRotationMatrix2D((47.5, 27.5), angle, 1)
        motion[:, 2] += x - 48, y - 28
        cover = cv2.warpAffine(np.ones(plate.shape), motion, size)
        frame = cv2.warpAffine(np.float64(plate), motion, size) + (1 - cover) * ground
        video.write(np.uint8(light * frame))
    video.release()
    return poses


def cells():
    """Three slides of 40 nuclei, and dots on those of the last two. Returns the first's centres."""
    rng = np.random.default_rng(0)
    centres = [slide(f"slide-{number}.png", rng) for number in (1, 2, 3)]
    dots = [(f"slide-{n}.png", "nucleus", x, y) for n in (2, 3) for x, y in centres[n - 1]]
    write_table("dots.csv", ("image", "label", "x", "y"), dots)
    return centres[0]


def slide(path, rng):
    """Grainy oval nuclei, some touching, among brighter specks and fibres."""
    size, centres = np.array([320, 240]), np.empty((0, 2), int)
    while len(centres) < 40:
        new = rng.integers(14, size - 14)
        if np.linalg.norm(centres - new, axis=1).min(initial=99) > 21:
            centres = np.vstack([centres, new])
    image = np.zeros(size[::-1])
    for centre in centres.tolist():
        axes = int(rng.integers(10, 13)), int(rng.integers(8, 10))
        cv2.ellipse(image, centre, axes, rng.uniform(0, 180), 0, 360, rng.uniform(80, 170), -1)
    image *= 1 + cv2.GaussianBlur(rng.normal(0, 0.7, image.shape), (0, 0), 1.2)
    for spot in rng.integers(0, size, (30, 2)).tolist():
        cv2.circle(image, spot, 2, 220, -1)
    for start in rng.integers(0, size, (4, 2)):
        cv2.line(image, start.tolist(), (start + rng.integers(-50, 50, 2)).tolist(), 150, 2)
    glow = np.linspace(10, 40, size[0])
    write_image(path, cv2.GaussianBlur(image, (0, 0), 0.8) + glow + rng.normal(0, 4, image.shape))
    return centres


def horses():
    """Twenty photographs to train on and eight to test on, with a horse pasted into most."""
    rng = np.random.default_rng(0)
    photographs = data.rocket(), data.coffee(), data.astronaut(), data.chelsea()
    for split, count in ("train", 20), ("test", 8):
        rows = []
        for number in range(1, count + 1):
            # Testing is on a part of each photograph that training does not see.
            halves = np.array_split(photographs[number % 4], 2, axis=1)
            image = random_crop(halves[split == "test"], rng)
            box = paste_horse(image, rng) if number % 3 else [""] * 4
            write_image(name := f"photos/{split}-{number}.jpg", image)
            rows.append((name, "horse" if number % 3 else "", *box))
        write_table(f"{split}.csv", ("image", "label", "x0", "y0", "x1", "y1"), rows)


def random_crop(photograph, rng):
    y, x = rng.integers(0, np.subtract(photograph.shape[:2], (160, 224)) + 1)
    return np.float64(photograph[y : y + 160, x : x + 224])


def paste_horse(image, rng):
    """Pastes a horse of any coat, size and heading, and returns its box."""
    shape = np.float32(~data.horse())[9:313, 18:389][:, :: rng.choice([-1, 1])]
    width = int(rng.integers(70, 130))
    height = int(width * rng.uniform(0.7, 0.95))
    cover = cv2.resize(shape, (width, height), interpolation=cv2.INTER_AREA)[..., None]
    y, x = rng.integers(0, np.subtract(image.shape[:2], (height, width)))
    under = image[y : y + height, x : x + width]
    shade = rng.uniform(20, 70) if under.mean() > 110 else rng.uniform(170, 230)
    coat = shade * np.array([1, 0.9, 0.8]) ** rng.uniform(0.5, 4)
    dapples = 0.6 + data.gravel()[:height, :width, None] / 320
    under += cover * (coat * dapples - under)
    return x, y, x + width, y + height


def discs():
    """72 images of a faint disc beside a strong square, with the corner of the disc's window."""
    rng = np.random.default_rng(0)
    picture = 0.2 / (1 + np.exp(2 * (np.hypot(*np.mgrid[-8:9, -8:9]) - 5)))
    images = np.array([cv2.GaussianBlur(a, (0, 0), 1.5) for a in rng.normal(0, 0.15, (72, 48, 48))])
    corners = rng.integers(0, (8, 31), (len(images), 2))
    for image, (x, y) in zip(images, corners, strict=True):
        image[y : y + 17, x : x + 17] += rng.uniform(0.4, 0.6) * picture
        image[20:29, 32:41] += 0.8
    np.savez("discs.npz", picture=np.float32(picture), images=np.float32(images), corners=corners)


if __name__ == "__main__":
    for draw in screen, belt, cells, horses, discs:
        draw()
