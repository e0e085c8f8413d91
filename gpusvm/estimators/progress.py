"""A fit's progress on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..solver import Progress


@contextmanager
def progress_display(verbose: bool | int) -> Iterator[Callable[[Progress], None] | None]:
    if not verbose:
        yield None
        return
    from tqdm import tqdm

    with tqdm(bar_format="training {elapsed}{postfix}", leave=False, miniters=0) as line:

        def show(progress: Progress) -> None:
            done = (
                f"{progress.finished:,} of {progress.problems:,} problems, " if progress.problems > 1 else ""
            )
            line.set_postfix_str(
                f"{done}{progress.steps:,} steps, violation {progress.violation:.2g}", refresh=False
            )
            line.update()

        yield show
