"""The cells that a search would score at poses that the caller knows."""

from typing import Any

import jax
import numpy as np

from jhough.contrast import hits, warps
from jhough.contrast.cells import Cells
from jhough.contrast.target import Target
from jhough.matcher import targets
from jhough.matcher.template import Template, analysed
from jhough.ops.pyramid import Raster
from jhough.runtime import rasters
from jhough.runtime.images import check_image


def cells_at(
    image: Any, template: Template, poses: np.ndarray, slack: Any = 0.0, mirrored: Any = False
) -> tuple[Cells, Any]:
    """The cells at each pose, once it is refined within `slack` of each number; and those poses.

    Some may be of the mirror image.
    """
    image, template = rasters.one_channel_if_grey(check_image(image)), analysed(template)
    raster = rasters.as_raster(
        image, None, *rasters.robust_range(image), rasters.whole_capacity(image)
    )
    sides = {
        k: targets.host_target(one, image.shape[2], k, 1, 1)
        for k, one in targets.with_mirror_images({0: template}).items()
    }
    poses = warps.as_tilted(poses.T)[: sides[0].pose_length].T
    bounds = (poses[:, None] + np.array([[-1], [1]]) * slack).astype(np.float32)
    found = jax.device_get(
        [
            _cells(raster, sides[int(side)], np.float32(pose), own)
            for pose, own, side in zip(poses, bounds, np.resize(mirrored, len(poses)), strict=True)
        ]
    )
    return jax.tree.map(lambda *leaves: np.stack(leaves), *found)


@jax.jit
def _cells(
    image: Raster, target: Target, pose: jax.Array, bounds: jax.Array
) -> tuple[Cells, jax.Array]:
    patches, colour = hits.final_patches(target), target.colours(image.values.shape[1]).mean(0)
    pose = hits.polish(image, target, patches, colour, pose, bounds, hits.LAST_STEPS)
    return hits.cut_cells(image, target, patches, pose, None)[0], pose
