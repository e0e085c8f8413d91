"""Lets the GPU tests run on a machine that lacks the packages that other tests import."""

import re
from collections.abc import Generator

import pytest

_MISSING = re.compile(r"ModuleNotFoundError: No module named '(?!gpusvm|tests)(\w+)")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--first", type=int, help="run only this many of the selected tests")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if report.failed and (missing := _MISSING.search(report.longreprtext)):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, f"needs {missing[1]}")
    return report


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    items[:] = items[: config.getoption("first")]
