"""A decoder's thresholds, moved frontier or intervals, in the estimator's part of a model file."""

import math
from dataclasses import replace

import numpy as np

from gpusvm.files.errors import require
from gpusvm.files.models.archive import Part
from gpusvm.prediction import ClassDecoder, Decoder, OutlierDecoder, Thresholds, ValueDecoder


def stored_decisions(decoder: Decoder) -> Part:
    match decoder:
        case ClassDecoder(thresholds=Thresholds(values, positive, rates)):
            held_out = {} if rates is None else {"held_out_rates": rates}
            return Part({"positive": positive}, {"thresholds": values, **held_out})
        case OutlierDecoder(margin) if margin:
            return Part({"margin": margin})
        case ValueDecoder(np.ndarray() as radii, np.ndarray() as coverages):
            return Part({}, {"radii": radii, "coverages": coverages})
    return Part({})


def with_decisions(decoder: Decoder, part: Part, outputs: int) -> Decoder:
    match decoder:
        case ClassDecoder() if "thresholds" in part.arrays:
            positive, rates = part.value("positive", int), None
            require(decoder.is_binary or decoder.scheme == "multilabel", "thresholds")
            require(positive == 1 or (positive == 0 and decoder.is_binary), "positive")
            if "held_out_rates" in part.arrays:
                rates = part.array("held_out_rates", "f8", outputs, 2, finite=False)
            values = part.array("thresholds", "f8", outputs)
            return replace(decoder, thresholds=Thresholds(values, positive, rates))
        case OutlierDecoder() if "margin" in part.fields:
            require(math.isfinite(margin := part.value("margin", float)), "margin")
            return OutlierDecoder(margin)
        case ValueDecoder() if "radii" in part.arrays:
            radii = part.array("radii", "f8", outputs, None)
            coverages = part.array("coverages", "f8", *radii.shape)
            require(radii.size and (np.diff(radii, prepend=0) >= 0).all(), "radii")
            require((np.diff(coverages, prepend=0, append=1) >= 0).all(), "coverages")
            return ValueDecoder(radii, coverages)
    return decoder
