"""`foodscan doctor`."""

import typer

LABEL_WIDTH = 6
NAME_WIDTH = 13


def run_doctor() -> None:
    """Check the installation, and print the fix for each problem."""
    from foodscan.pipeline.health import check_installation, is_for_training_only

    error_count = 0
    for result in check_installation():
        if result.fix is None:
            label, colour = "ok", "green"
        elif result.is_required:
            label, colour = "ERROR", "red"
            error_count += 1
        else:
            label, colour = "note", "yellow"
        typer.echo(typer.style(label.ljust(LABEL_WIDTH), colour) + result.name.ljust(NAME_WIDTH) + result.detail)
        if result.fix is not None:
            typer.echo(" " * (LABEL_WIDTH + NAME_WIDTH) + result.fix)
    if error_count:
        typer.echo(f"\n{error_count} to fix.")
        raise typer.Exit(1)
    if is_for_training_only():
        typer.echo("\nfoodscan is ready to train, but not to process scans.")
    else:
        typer.echo("\nfoodscan is ready.")
