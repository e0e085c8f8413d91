"""What a fitted model makes of labelled rows."""

from .cases import kkt_cases

__all__ = ["kkt_cases"]
