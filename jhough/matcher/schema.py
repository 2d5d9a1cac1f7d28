"""A template as the plain record that a file holds. Its keys are the format."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jhough.contrast.appearance import AppearancePrior
from jhough.contrast.score import Settings
from jhough.matcher.template import Template, analysed
from jhough.runtime.calibration import Calibration


def as_record(template: Template) -> dict[str, Any]:
    """Numbers, strings, lists, arrays and records of those. The analysis is left out."""
    settings, looks, calibration = template.settings, template.settings.looks, template.calibration
    minimum, maximum = template.contrast
    prior = looks and {
        "usual": looks.usual,
        "limits": looks.limits,
        "weights": looks.weights,
        "offset": float(looks.offset),
    }
    return {
        "label": template.label,
        "picture": template.picture,
        "mask": template.mask,
        "range": float(template.span),
        "outline": template.outline,
        "origin": template.origin,
        "search": {
            "angles": list(template.angles),
            "scales": list(template.scales),
            "tilt": template.tilt,
            "mirror": template.mirror,
            "polarity": template.polarity,
            "contrast": [minimum, maximum if maximum < math.inf else None],
            "shrink": template.shrink,
            "clip_boxes": template.clipped,
        },
        "score": {
            "kind": template.score,
            "threshold": float(template.min_score),
            "own_units": template.own_units,
            "log_alpha_a": float(settings.log_alpha_a),
            "log_alpha_beta": float(settings.log_alpha_beta),
            "mu_a": float(settings.mu_a),
            "log_gradient_scale": float(settings.log_scale),
            "log_weights": settings.log_weights,
            "tolerance": float(settings.tolerance),
            "strictness": float(settings.strictness),
            "appearance_prior": prior,
        },
        "calibration": None
        if np.isnan(calibration.slope)
        else [float(calibration.slope), float(calibration.offset)],
        "training": {
            "loss": template.loss_curve,
            "held_out_loss": template.held_out_curve,
            "images": list(template.trained_on),
        },
    }


def from_record(record: Mapping[str, Any]) -> Template:
    """The template that `as_record` describes."""
    search, score, training = record["search"], record["score"], record["training"]
    (minimum, maximum), prior = search["contrast"], score["appearance_prior"]
    slope, offset = record["calibration"] or (np.nan, np.nan)
    settings = Settings(
        log_alpha_a=score["log_alpha_a"],
        log_alpha_beta=score["log_alpha_beta"],
        mu_a=score["mu_a"],
        log_scale=score["log_gradient_scale"],
        log_weights=score["log_weights"],
        tolerance=score["tolerance"],
        strictness=score["strictness"],
        looks=prior
        and AppearancePrior(
            usual=prior["usual"],
            limits=prior["limits"],
            weights=prior["weights"],
            offset=prior["offset"],
        ),
    )
    template = Template(
        label=record["label"],
        picture=record["picture"],
        mask=record["mask"],
        span=record["range"],
        outline=record["outline"],
        origin=record["origin"],
        angles=tuple(search["angles"]),
        scales=tuple(search["scales"]),
        tilt=search.get("tilt", 0.0),
        mirror=search.get("mirror", False),
        polarity=search["polarity"],
        contrast=(minimum, math.inf if maximum is None else maximum),
        shrink=search["shrink"],
        clipped=search["clip_boxes"],
        score=score["kind"],
        min_score=score["threshold"],
        own_units=score["own_units"],
        settings=settings,
        calibration=Calibration(slope=slope, offset=offset),
        loss_curve=training["loss"],
        held_out_curve=training["held_out_loss"],
        trained_on=tuple(training["images"]),
    )
    return analysed(template)


def from_version_1(old: Mapping[str, Any]) -> dict[str, Any]:
    """The record of a template that format 1 holds as these fields.

    A tuned one has a threshold and a calibration for the broad score alone, so it keeps to that.
    """
    settings = old["settings"]
    calibration = [old["calibration"][key] for key in ("slope", "offset")]
    calibrated = not np.isnan(calibration[0])
    untuned = float(not (calibrated or len(old["loss_curve"]) or settings.get("looks")))
    return {
        **{key: old[key] for key in ("label", "picture", "mask", "outline", "origin")},
        "range": old["span"],
        "search": {
            **{key: old[key] for key in ("angles", "scales", "polarity")},
            "contrast": [0.0, None],
            "shrink": old.get("shrink", 1),
            "clip_boxes": old.get("clipped", False),
        },
        "score": {
            **{
                key: settings[key]
                for key in ("log_alpha_a", "log_alpha_beta", "mu_a", "log_weights")
            },
            "kind": "default",
            "threshold": old["min_score"],
            "own_units": False,
            "log_gradient_scale": settings["log_scale"],
            "tolerance": untuned,
            "strictness": untuned,
            "appearance_prior": settings.get("looks"),
        },
        "calibration": calibration if calibrated else None,
        "training": {
            "loss": old["loss_curve"],
            "held_out_loss": old["held_out_curve"],
            "images": [],
        },
    }
