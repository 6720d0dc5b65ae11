"""A map of the clusters, beside what sets each apart."""

from typing import Any

import numpy as np

from bitstore.workflows.plots.figures import PlotPath, drawing, label

MOST_CLUSTERS = 10


def plot_clusters(
    distances: np.ndarray, labels: np.ndarray, clusters: list[dict[str, Any]], path: PlotPath, overwrite: bool
) -> None:
    """`distances` are the Euclidean ones between some rows, and `labels` are those rows' clusters."""
    largest = sorted(clusters, key=lambda cluster: -cluster["size"])[:MOST_CLUSTERS]
    shown = sorted(largest, key=lambda cluster: cluster["cluster"])
    points, n_rows = _principal_coordinates(distances), sum(cluster["size"] for cluster in clusters)
    with drawing(path, overwrite, 12, max(5.5, 0.85 * len(shown))) as figure:
        axes, notes = figure.subplots(1, 2)
        colours = np.full(len(clusters), "#d8d8d8", object)
        for place, cluster in enumerate(shown):
            number, colour = cluster["cluster"], f"C{place}"
            colours[number] = colour
            if (labels == number).any():
                box = {"boxstyle": "circle", "facecolor": "white", "edgecolor": colour}
                axes.text(
                    *np.median(points[labels == number], axis=0), number, ha="center", va="center", bbox=box
                )
            heading = f"Cluster {number}: {cluster['size']:,} rows ({cluster['size'] / n_rows:.0%})"
            traits = "\n".join(label(trait["text"], 80) for trait in cluster["traits"])
            notes.text(0, place, heading, color=colour, weight="bold", va="top")
            notes.annotate(traits, (0, place), (0, -13), textcoords="offset points", va="top", size=9)
        axes.scatter(*points.T, c=colours[labels].tolist(), s=14, alpha=0.6, linewidths=0)
        axes.set(xticks=[], yticks=[], title=f"{len(points):,} rows, on the two main axes of their bits")
        notes.set_ylim(max(len(shown), 5), 0)
        notes.set_axis_off()
        if len(shown) < len(clusters):
            notes.set_title(f"The largest {len(shown)} of {len(clusters):,} clusters")


def _principal_coordinates(distances: np.ndarray) -> np.ndarray:
    """Classical scaling, which gives the first two principal components of the bits."""
    from sklearn.utils.extmath import randomized_svd  # takes a second, which a job with no plot need not pay

    products = np.square(distances)
    products -= products.mean(axis=0)
    products -= products.mean(axis=1, keepdims=True)
    vectors, values, _ = randomized_svd(products, 2, random_state=0)
    return np.pad(vectors * np.sqrt(values), ((0, 0), (0, 2 - len(values))))
