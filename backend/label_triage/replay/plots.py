"""The figures of the replay report. `metric_name` is the axis label for accuracy or agreement."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from label_triage.replay.baselines import Curve
from label_triage.replay.experiment import ETA_GRID, SEED_FRACTION_GRID, ExperimentResult

# The colours are from the colour-blind-safe Okabe-Ito palette.
BLUE = "#0072b2"
RED = "#d55e00"
POLICY_COLOURS = {"priced": BLUE, "paper": RED}
BASELINE_STYLES = (
    ("#000000", ":"),
    ("#999999", "--"),
    ("#009e73", "--"),
    ("#cc79a7", "-."),
    ("#e69f00", ":"),
    ("#56b4e9", "-."),
)


def draw_costs(axes: Axes, curves: Mapping[str, Curve]) -> None:
    """Draw accuracy against cost on `axes`: policies as solid lines with markers, baselines as thin broken lines."""
    styles = iter(BASELINE_STYLES)
    for name, curve in curves.items():
        costs, accuracies = curve[:, 0], 1 - curve[:, 1]
        if name in POLICY_COLOURS:
            axes.plot(costs, accuracies, "o-", color=POLICY_COLOURS[name], markersize=4, label=name, zorder=3)
        else:
            colour, line_style = next(styles)
            axes.plot(costs, accuracies, line_style, color=colour, linewidth=1.3, label=name)
    axes.set_xlim(left=0)
    _style_axes(axes)


def plot_cost_curves(
    curves: Mapping[str, Curve], replay_point: tuple[float, float], title: str, metric_name: str
) -> Figure:
    """Plot `curves`, with a marker at `replay_point`, the cost and the accuracy of the replay itself."""
    figure, axes = _create_figure(title)
    draw_costs(axes, curves)
    axes.plot(*replay_point, "*", color="black", markersize=13, label="this replay", zorder=4)
    axes.set(xlabel="Cost per item, in votes", ylabel=metric_name)
    axes.legend(loc="lower right")
    return figure


def plot_difficulty_cdf(experiment: ExperimentResult, title: str) -> Figure:
    """Plot the empirical CDF of the seed's difficulty and the CDF of the fitted truncated Beta distribution."""
    difficulty, distribution = experiment.seed_difficulty, experiment.distribution
    figure, axes = _create_figure(
        f"{title}: difficulty in a seed of {len(difficulty):,}, {experiment.votes_per_item} votes each"
    )
    grid = np.linspace(0, 0.5, 501)
    empirical_cdf = (difficulty <= grid[:, None] + 1e-9).sum(axis=1) / max(len(difficulty), 1)
    axes.step(grid, empirical_cdf, where="post", color=BLUE, label="the seed's d̂")
    fit_label = f"Beta({distribution.s:.3f}, {distribution.t:.3f}), truncated at ½"
    axes.plot(grid, distribution.cdf(grid), color=RED, label=fit_label)
    axes.set(xlabel="Difficulty", ylabel="Cumulative share of items", xlim=(0, 0.5), ylim=(0, 1.02))
    _style_axes(axes)
    axes.legend(loc="lower right")
    return figure


def plot_eta_sweep(experiment: ExperimentResult, title: str, metric_name: str) -> Figure:
    """Plot the share and the crowd's accuracy of easy and hard items against the threshold η."""
    runs = experiment.runs
    runs = runs[(runs.seed_fraction == experiment.seed_fraction) & runs.eta.isin(ETA_GRID)]
    figure = Figure((10, 4.6), layout="constrained")
    figure.suptitle(
        f"{title}: easy and hard items, γ = {experiment.seed_fraction:.0%}\n{_format_subtitle(runs)}", parse_math=False
    )
    share_axes, accuracy_axes = figure.subplots(1, 2)
    runs = runs.assign(hard_share=1 - runs.easy_share)
    panels = (share_axes, "share", "Share of items"), (accuracy_axes, "accuracy", f"{metric_name} of the crowd")
    for axes, column, label in panels:
        _draw_mean_line(axes, runs, "eta", f"easy_{column}", BLUE, "easy")
        _draw_mean_line(axes, runs, "eta", f"hard_{column}", RED, "hard")
        axes.set(xlabel="Threshold η", ylabel=label, xticks=ETA_GRID)
        _style_axes(axes)
    _draw_baselines(accuracy_axes, runs)
    figure.legend(*accuracy_axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def plot_seed_fraction_sweep(experiment: ExperimentResult, title: str, metric_name: str) -> Figure:
    """Plot the crowd's accuracy on easy items against the seed fraction γ."""
    runs = experiment.runs
    runs = runs[(runs.eta == experiment.eta) & runs.seed_fraction.isin(SEED_FRACTION_GRID)]
    figure, axes = _create_figure(f"{title}: seed size, η = {experiment.eta:g}\n{_format_subtitle(runs)}")
    _draw_mean_line(axes, runs, "seed_fraction", "easy_accuracy", BLUE, "easy")
    _draw_baselines(axes, runs)
    axes.set(xlabel="Seed fraction γ", ylabel=f"{metric_name} of the crowd", xticks=SEED_FRACTION_GRID)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _style_axes(axes)
    axes.legend()
    return figure


def _create_figure(title: str) -> tuple[Figure, Axes]:
    figure = Figure((7, 4.8), layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure, figure.subplots()


def _style_axes(axes: Axes) -> None:
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _format_subtitle(runs: pd.DataFrame) -> str:
    method = f"prediction AUC {runs.auc.mean():.2f}" if runs.auc.notna().any() else "split by observed difficulty"
    return f"Mean of {runs.run.nunique()} runs with its standard error; {method}"


def _draw_mean_line(axes: Axes, runs: pd.DataFrame, x_column: str, y_column: str, colour: str, label: str) -> None:
    groups = runs.groupby(x_column)[y_column]
    axes.errorbar(groups.mean().index, groups.mean(), groups.sem(), fmt="o-", color=colour, capsize=3, label=label)


def _draw_baselines(axes: Axes, runs: pd.DataFrame) -> None:
    axes.axhline(runs.majority.mean(), color="black", linestyle=":", label="majority vote on all items")
    if runs.optkg.notna().any():
        axes.axhline(runs.optkg.mean(), color="#009e73", linestyle="--", label="OptKG with as many votes")
