"""The pictures. Matplotlib is an extra, and is loaded only when one is drawn."""

from bitstore.workflows.plots.clusters import plot_clusters
from bitstore.workflows.plots.figures import check_plot
from bitstore.workflows.plots.importance import plot_importance
from bitstore.workflows.plots.outcomes import plot_outcomes
from bitstore.workflows.plots.widths import plot_widths, widths_below

__all__ = ["check_plot", "plot_clusters", "plot_importance", "plot_outcomes", "plot_widths", "widths_below"]
