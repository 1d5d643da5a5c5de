"""`rsvqa info`."""

import platform
from typing import Annotated, Any

from typer import Exit, Option

from rsvqa_ext import __version__
from rsvqa_ext.apps import options


def info(
    check: Annotated[
        bool, Option("--check", help="Compare every op with its reference, on each device.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Show the build, the devices, the cache's folder and the recipes."""
    import torch

    from rsvqa_ext.data import cache_folder
    from rsvqa_ext.inference.devices import devices_present
    from rsvqa_ext.ops.backend import build_info
    from rsvqa_ext.ops.check import check_ops
    from rsvqa_ext.runs import recipe_names

    facts: dict[str, Any] = {
        "version": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        **build_info(),
        "threads": torch.get_num_threads(),
        "devices": devices_present(),
        "cache": str(cache_folder()),
        "recipes": recipe_names(),
    }
    checks = check_ops() if check else []
    if json:
        options.print_json(facts | ({"checks": [one._asdict() for one in checks]} if check else {}))
    else:
        for name, value in facts.items():
            text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else value
            print(f"{name:<20}{'none' if text in ('', None) else text}")
        for one in checks:
            verdict = "ok" if one.passed else "FAILED"
            print(f"{verdict:<8}{one.op:<32}{one.device:<8}{one.dtype:<10}error {one.error:.1e}")
    if not all(one.passed for one in checks):
        raise Exit(1)
