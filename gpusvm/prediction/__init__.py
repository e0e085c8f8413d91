"""A trained model, and all that it takes to predict with one."""

from .decoders import ClassDecoder, Decoder, OutlierDecoder, Thresholds, ValueDecoder
from .expansion import Expansion
from .model import ROUND, SUMMARY, Model

__all__ = [
    "ROUND",
    "SUMMARY",
    "ClassDecoder",
    "Decoder",
    "Expansion",
    "Model",
    "OutlierDecoder",
    "Thresholds",
    "ValueDecoder",
]
