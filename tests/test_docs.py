"""The docs' examples run, and their links lead somewhere.

A page's `sh` and `python` blocks run in order in one empty folder, and its `python` blocks share a namespace.
"""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]+))?\)")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples_as_program(page):
    """One Python program, with the page's own line numbers in its tracebacks."""
    text, statements = page.read_text(encoding="utf-8"), []
    for block in BLOCK.finditer(text):
        code = re.sub(f"(?m)^{block[1]}", "", block[3])
        if block[2] == "python":
            code = "\n" * text.count("\n", 0, block.start(3)) + code
            statements.append(f"exec(compile({code!r}, {str(page)!r}, 'exec'))")
        elif block[2] == "sh":
            command = ["bash", "-exo", "pipefail", "-c", code]
            statements.append(f"__import__('subprocess').run({command!r}, check=True)")
    return "\n".join(statements)


def run_examples(page, folder):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    return subprocess.run(
        [sys.executable, "-c", examples_as_program(page)],
        cwd=folder,
        env=os.environ | {"PATH": path, "MPLBACKEND": "Agg"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for name, anchor in LINK.findall(re.sub(r"`[^`\n]*`", "", prose(page))):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            yield f"{name}#{anchor}".rstrip("#")


@each_page
def test_examples_run(page, tmp_path):
    done = run_examples(page, tmp_path)
    assert done.returncode == 0, done.stderr


@each_page
def test_links_resolve(page):
    assert not list(broken_links(page))


def test_a_faulty_page_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A title\n[good](#a-title) [bad](#other) [gone](gone.md) [web](https://example.com)\n"
        "```python\nname = 'made'\n```\n```console\nexit 1\n```\n```python\nopen(name, 'w')\n```\n"
        "```sh\nmv made moved\nfalse | cat\ntouch too-far\n```\n"
    )
    assert list(broken_links(page)) == ["#other", "gone.md"]
    assert run_examples(page, tmp_path).returncode
    assert {path.name for path in tmp_path.iterdir()} == {"page.md", "moved"}
