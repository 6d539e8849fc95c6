"""The plot that the training examples save."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure


def plot_losses(losses: Sequence[float], title: str, path: Path, first_step: int = 0) -> None:
    """Save a plot of the loss of each step, with its running mean."""
    window = max(1, len(losses) // 50)
    means = [fmean(losses[max(0, end - window) : end]) for end in range(1, len(losses) + 1)]
    steps = range(first_step + 1, first_step + len(losses) + 1)
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel="step", ylabel="cross-entropy")
    axes.plot(steps, losses, color="lightsteelblue", linewidth=0.6, label="each step")
    axes.plot(steps, means, color="navy", label=f"mean of {window}")
    axes.set_ylim(bottom=0)
    axes.legend()
    figure.savefig(path)
    print(f"loss curve: {path}")
