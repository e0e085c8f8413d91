"""The CUDA sources: finding them, joining their headers, and reading their declarations."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

# A wheel has them in the package, and a checkout beside it.
_PACKAGED = Path(__file__).with_name("kernel_sources")
FOLDER = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3] / "cuda"

_INCLUDE = re.compile(r'^#include "(.+)"$')
_COMMENT = re.compile(r"//.*")
_KERNEL = re.compile(r"__global__ void (?:__launch_bounds__\([^)]+\) )?(\w+)\((.*?)\) \{", re.DOTALL)
_STRUCT = re.compile(r"^struct (\w+) \{(.*?)^\};", re.DOTALL | re.MULTILINE)
_DECLARATION = re.compile(r"(?:const )?([\w ]+?)(?:<Real>)?(\*?) (\w+)(?:\[(\d+)\])?")


class Declaration(NamedTuple):
    """A kernel's parameter or a struct's field."""

    type: str
    is_pointer: bool
    name: str
    length: int | None  # of an array


def _text(file: str) -> str:
    return (FOLDER / file).read_text(encoding="utf-8")


def _declarations(text: str, separator: str) -> list[Declaration]:
    declarations = []
    for item in filter(str.strip, text.split(separator)):
        match = _DECLARATION.fullmatch(item.strip())
        if match is None:
            raise SyntaxError(f"cannot read the CUDA declaration {item.strip()!r}")
        declarations.append(
            Declaration(match[1], bool(match[2]), match[3], int(match[4]) if match[4] else None)
        )
    return declarations


@cache
def joined(file: str) -> str:
    """A source with each of its headers in place, once. CuPy's cache would miss an edit to a header."""
    seen = set()

    def expand(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        lines = [f'#line 1 "{name}"']
        for number, line in enumerate(_text(name).splitlines(), 1):
            include = _INCLUDE.match(line)
            lines.append(
                f'{expand(include[1])}\n#line {number + 1} "{name}"' if include else _COMMENT.sub("", line)
            )
        return "\n".join(lines)

    return expand(file) + "\n"


def specialized(source: str, expression: str) -> tuple[str, str]:
    """`source` with a kernel such as `smo<float, 4>` as a plain C function, and that function's name."""
    name, _, arguments = expression.rstrip(">").partition("<")
    head = re.search(rf"(?:template <([^>]*)>)?\s*(?=__global__ [^;{{]*? {name}\()", source)
    assert head is not None
    definitions = [
        f"using {parameter.split()[1]} = {argument};"
        if parameter.startswith("class ")
        else f"constexpr {parameter} = {argument};"
        for parameter, argument in zip((head[1] or "").split(", "), arguments.split(", "), strict=True)
        if parameter
    ]
    return f'{source[: head.start()]}\n{" ".join(definitions)} extern "C" {source[head.end() :]}', name


@cache
def kernels() -> dict[str, tuple[str, list[Declaration]]]:
    """Each kernel's file and parameters."""
    return {
        name: (path.name, _declarations(parameters, ","))
        for path in sorted(FOLDER.glob("*.cu"))
        for name, parameters in _KERNEL.findall(_COMMENT.sub("", _text(path.name)))
    }


@cache
def structs() -> dict[str, list[Declaration]]:
    """The fields of each struct that the host shares."""
    layout = _COMMENT.sub("", _text("layout.cuh") + _text("linear_layout.cuh"))
    return {name: _declarations(fields, ";") for name, fields in _STRUCT.findall(layout)}
