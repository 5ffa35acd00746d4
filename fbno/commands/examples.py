"""fbno examples"""

from typing import Annotated

import typer

from ..gallery import EXAMPLES, example_path


def examples(
    name: Annotated[str | None, typer.Argument(help="Print this example's problem file.")] = None,
) -> None:
    """List the example problems, or print one."""
    if name is not None:
        print(example_path(name).read_text(encoding="utf-8"), end="")
        return
    for key, path in EXAMPLES.items():
        summary = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ").partition(". ")[0]
        print(f"{key:{max(map(len, EXAMPLES))}}  {summary.rstrip('.')}")
