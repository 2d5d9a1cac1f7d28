"""The five correlations of the paper's L in PyTorch, by FFT: the baseline on a GPU.

It does less than `match`: no levelling of the fields, no verification, and only the one best peak.
"""

import cv2
import numpy as np
import scipy.fft
import torch
from torch.nn import functional

ALPHA_A, ALPHA_BETA = 1.0, 50.0
# Templates or poses whose maps are made together.
AT_ONCE = 45


def _field(image):
    """Prewitt's gradient of an ``[h, w]`` NumPy image, on the GPU."""
    pixels = torch.from_numpy(image).cuda().float()[None] / 255
    pixels = functional.pad(pixels, (1, 1, 1, 1), "replicate")[0]
    x, y = pixels[:, 2:] - pixels[:, :-2], pixels[2:] - pixels[:-2]
    return (x[:-2] + x[1:-1] + x[2:]) / 6, (y[:, :-2] + y[:, 1:-1] + y[:, 2:]) / 6


def _image_terms(image):
    x, y = _field(image)
    inverse, cost = 1 / (ALPHA_A + ALPHA_BETA * (x * x + y * y)), 1 / ALPHA_BETA
    u, v = x * inverse, y * inverse
    return torch.stack([u, v, u * x - cost, u * y, v * y - cost])


def _template_terms(crop):
    x, y = (ALPHA_BETA * part for part in _field(crop))
    return torch.stack([2 * ALPHA_A * x, 2 * ALPHA_A * y, x * x, 2 * x * y, y * y])


class Correlator:
    """Keeps the spectra of some templates, for images of one size."""

    def __init__(self, crops, shape):
        self.shape = [scipy.fft.next_fast_len(side, real=True) for side in shape]
        spectra = [torch.fft.rfft2(_template_terms(crop), self.shape) for crop in crops]
        self.kernels = torch.stack(spectra).conj().resolve_conj().split(AT_ONCE)

    def _maps(self, image):
        spectra = torch.fft.rfft2(_image_terms(image), self.shape)
        return (torch.fft.irfft2((spectra * some).sum(1), self.shape) for some in self.kernels)

    def maps(self, image):
        heat = torch.cat(list(self._maps(image)))
        return torch.empty(heat.shape, pin_memory=True).copy_(heat).numpy()

    def best(self, image):
        """The row and the column of the best top-left pixel."""
        heat = torch.stack([some.amax(0) for some in self._maps(image)]).amax(0)
        return np.unravel_index(heat.argmax().item(), self.shape)


def turned(crop, angles):
    size, centre = crop.shape[::-1], (np.array(crop.shape[::-1]) - 1) / 2
    turns = (cv2.getRotationMatrix2D(centre, angle, 1) for angle in angles)
    return [cv2.warpAffine(crop, turn, size, borderMode=cv2.BORDER_REPLICATE) for turn in turns]
