"""The estimators' warnings and errors in a command's words: its flags, and only advice that can apply."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

# Patterns and their replacements, for what scikit-learn says in a search.
_PLAINER = {
    r"(?s)\n.*Traceback.*\n  [^\n]*\n(\w+Error: )?": " ",  # the first line and the last error are enough
    r"The '(\w+)' parameter of \w+": r"\1",
    r".*n_splits=(\d+) .*greater than.*": r"there are too few rows, or groups, for \1 folds; use fewer",
    r"n_splits=(\d+)": r"the \1 folds",
    r"Please choose another average.*": "Use a metric such as f1_macro.",
    r" Use `zero_division`.*": "",
}


@contextmanager
def reworded(svm: Any, flags: Mapping[str, str], scaling: str | None) -> Iterator[None]:
    """`flags` stand for Python's names. `scaling` says how to scale the features, if they are not yet."""
    advice = {
        r"(\(max_iter=\d+\)\.) +Consider.*": r"\1 Raise max_iter, or leave it out.",
        r"Consider pre-processing.*": f"If that fails, try {scaling}." if scaling else "",
        r", or scale the features": f", or try {scaling}" if scaling else "",
        r" \(StandardScaler[^)]*\)": f" ({scaling})" if scaling else "",
        r" or (the )?degree": " or degree" if svm.kernel == "poly" else "",
        r" or nu\b": " or nu" if hasattr(svm, "nu") else "",
        r"; max_iter sets another|, or pass class_weight=\S+'": r"\g<0>" if "max_iter" in flags else "",
        r"pass them as text, or ": "",
    }
    names = rf"(?<![-\w'])({'|'.join(flags)})\b(?:=('?)([^\s',;)]+)\2)?"

    def reword(message: object) -> str:
        text = str(message).strip()
        for pattern, replacement in (_PLAINER | advice).items():
            text = re.sub(pattern, replacement, text)
        return re.sub(names, lambda name: f"{flags[name[1]]} {name[3] or ''}".rstrip(), text)

    with warnings.catch_warnings():
        show = warnings.showwarning
        warnings.showwarning = lambda message, *rest, **more: show(reword(message), *rest, **more)
        try:
            yield
        except (ValueError, MemoryError) as error:
            raise (ValueError if isinstance(error, ValueError) else MemoryError)(reword(error)) from error
