"""`rsvqa evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rsvqa_ext.apps import options


def evaluate(
    run: options.RunFolder,
    data: Annotated[
        Path | None,
        Argument(metavar="[DATA]", help="A data set's folder or a table. Default: the run's."),
    ] = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="A split's name, or all. Default: test.")
    ] = None,
    json: options.Json = False,
    bands: options.Bands = None,
    range: options.Range = None,
    device: options.Device = None,
    quiet: options.Quiet = False,
) -> None:
    """Score a run, overall and by question type."""
    result = options.open_run(run, device, bands, range, quiet).evaluate(data, split)
    if json:
        options.print_json(result)
        return
    low, high = result.interval
    rows = [
        *((f"  {name}", accuracy, "") for name, accuracy in result.by_type.items()),
        ("average of types", result.average_accuracy, ""),
        ("overall", result.overall_accuracy, f"  (95% interval {low:.2f} to {high:.2f})"),
    ]
    if result.shuffled_image_accuracy is not None:
        rows.append(("with shuffled images", result.shuffled_image_accuracy, ""))
    uncalibrated = "" if result.temperature else "  (the run's confidence is not calibrated)"
    rows.append(("calibration error", result.calibration_error, uncalibrated))
    print(f"{result.split}: {result.questions:,} questions about {result.images:,} images")
    width = max(len(name) for name, _, _ in rows)
    for name, accuracy, remark in rows:
        print(f"{name:<{width}}  {accuracy:6.2f}%{remark}")
