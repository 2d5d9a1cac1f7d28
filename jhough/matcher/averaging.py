"""A template from the mean of labelled boxes, like the paper's average face."""

import dataclasses
import math

import cv2
import numpy as np

from jhough.matcher.template import Template, make_template
from jhough.ops.boxes import box_area, box_corners, stop_at_frame
from jhough.records import Dataset, Example, JhoughError
from jhough.runtime.images import prepare_image

# Surroundings kept on each side, as a share of the box: an outline needs both of its sides.
_MARGIN = 0.125
# The scales searched run between these percentiles of the boxes' sizes, within one octave.
_SIZE_PERCENTILES, _SCALE_LIMITS = (10, 90), (0.71, 1.41)
# Sizes that differ by less than this ratio are one size.
_ONE_SIZE = 1.1
# Tuning widens the search to this many standard deviations of the labelled log sizes. A prior over
# size then keeps the ends of the range from adding false hits.
_SIZE_DEVIATIONS = 3
# The most pixels, and pixels along, at which a class of objects is scored.
_BROAD_AREA, _BROAD_SIDE = 40**2, 96


def boxes_of(example: Example, label: str) -> np.ndarray:
    """The boxes of this label that count and have an area."""
    box = np.asarray(example.box, float).reshape(-1, 4)
    return box[(example.label == label) & ~example.ignored & (box_area(box) > 0)]


def mean_template(data: Dataset, label: str) -> Template:
    """The mean of the boxes' pictures, each stretched to their median width and height."""
    sizes = _sides(np.concatenate([boxes_of(example, label) for example in data]))
    size = np.maximum(np.round(np.median(sizes, axis=0)), 1)
    margin = np.ceil(_MARGIN * size)
    crops = [
        _crop(pixels, box, size, margin)
        for example in data
        if len(boxes := boxes_of(example, label))
        for pixels in [example.image]
        for box in boxes
    ]
    if not (crops := [crop for crop in crops if np.isfinite(crop).any()]):
        raise JhoughError(f"every box of {label!r} lies outside its image")
    channels = {crop.shape[2] for crop in crops}
    if len(channels - {1}) > 1:
        raise JhoughError(f"the images differ in their number of channels: {sorted(channels)}")
    # Each box has the same say, whatever its contrast.
    spreads = np.array([np.nanstd(crop) for crop in crops])
    gains = spreads.mean() / np.where(spreads > 0, spreads, np.inf)
    crops = [gain * (crop - np.nanmean(crop)) for gain, crop in zip(gains, crops, strict=True)]
    total = sum(np.nan_to_num(crop) for crop in crops)
    count = sum(np.isfinite(crop).astype(np.float32) for crop in crops)
    low, high = np.percentile(np.sqrt((sizes / size).prod(axis=1)), _SIZE_PERCENTILES)
    scales = np.clip([low, high], *_SCALE_LIMITS) if high > _ONE_SIZE * low else (1, 1)
    picture = total / np.where(count > 0, count, np.nan)
    template = make_template(picture, scales=(scales[0], scales[1]), label=label)
    outline = box_corners(np.array([*margin, *(margin + size)]))
    return broad(dataclasses.replace(template, outline=outline))


def broad(template: Template) -> Template:
    """The template, scored at a size that suits a class of objects and that tunes quickly."""
    size = template.size
    needed = max(1, math.sqrt(size.prod() / _BROAD_AREA), size.max() / _BROAD_SIDE)
    shrink = 2 ** min(math.ceil(math.log2(needed)), int(math.log2(max(size.min() / 3, 1))))
    return dataclasses.replace(template, shrink=max(shrink, template.shrink))


def framed(template: Template, data: Dataset, label: str) -> Template:
    """The template with scales that reach the labelled sizes, and boxes cut as the labels are."""
    boxes = [boxes_of(example, label) for example in data]
    box = np.concatenate(boxes)
    frames = np.repeat([np.shape(e.image)[1::-1] for e in data], list(map(len, boxes)), axis=0)
    log_size = np.log(_sides(box) / np.ptp(template.outline, axis=0)).mean(axis=1)
    reach, (low, high) = _SIZE_DEVIATIONS * log_size.std(), template.scales
    # The box of a turned object says little of its size.
    if not any(template.angles) and np.exp(reach) > _ONE_SIZE:
        wanted = np.exp(log_size.mean() + np.array([-reach, reach])).clip(*_SCALE_LIMITS).tolist()
        low, high = min(low, wanted[0]), max(high, wanted[1])
    return dataclasses.replace(template, scales=(low, high), clipped=stop_at_frame(box, frames))


def _sides(box: np.ndarray) -> np.ndarray:
    return box[:, 2:] - box[:, :2]


def _crop(image: np.ndarray, box: np.ndarray, size: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """A box and its margin at the given size, in its image's units; NaN outside the frame."""
    pixels, span = prepare_image(image)
    zoom = (box[2:] - box[:2]) / size
    start = box[:2] - margin * zoom
    x0, y0 = np.clip(np.floor(start), 0, np.array(image.shape[1::-1]) - 1).astype(int)
    x1, y1 = np.maximum(np.ceil(box[2:] + margin * zoom), [x0 + 1, y0 + 1]).astype(int)
    part = dataclasses.replace(pixels, values=pixels.values[y0:y1, x0:x1]).unit() * span
    matrix = np.column_stack([np.diag(zoom), start + zoom / 2 - 0.5 - [x0, y0]])
    shape = tuple((size + 2 * margin).astype(int))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    planes = np.ascontiguousarray(np.moveaxis(part, -1, 0))
    return np.dstack(
        [cv2.warpAffine(p, matrix, shape, flags=flags, borderValue=np.nan) for p in planes]
    )
