"""The code of scripts/benchmark and scripts/gpu-check."""

from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
OURS = "gpusvm"  # among the contenders

#: Named figures, as they appear in the JSON output.
Record = dict[str, Any]
