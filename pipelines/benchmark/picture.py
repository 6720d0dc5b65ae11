"""The picture in the README: our speed as a multiple of each peer's, from the saved results."""

from pathlib import Path

from matplotlib.figure import Figure

from pipelines.benchmark.report import Saved, ratio

# A contest's name, and what the picture calls it.
JOBS = {
    "nearest 10, 8,192 nodes": "10 nearest rows, 8,192 nodes",
    "nearest 10, 1,000,000 nodes": "10 nearest rows, 1,000,000 nodes",
    "`pairs` encoding, 100 columns": "Encoding 100 columns, default layer",
    "`dense` build, 20,000 × 1,000,000": "Whole build, 1,000,000 dense nodes",
    "`LinearSVC`, 2,000 × 100,000": "Linear SVM, 2,000 × 100,000",
    "`LinearSVC`, 50,000 × 4,096": "Linear SVM, 50,000 × 4,096",
    "`KMeans`, 5,000 × 8,192": "k-means, 5,000 × 8,192",
}


def draw(folder: Path, path: Path) -> None:
    saved = Saved(folder, avx2=False)
    bars = [
        (label, side["by"].removesuffix("'s best form and block"), ratio(result, side))
        for name, label in JOBS.items()
        if (result := saved.read(name))
        for side in result["sides"][1:]
        if not side["limit"] and not side["by"].startswith("bitstore")
    ]
    if not bars:
        raise SystemExit(f"{folder} holds no results to draw. Run the benchmark at full size first.")
    figure = Figure(figsize=(8.5, 1.1 + 0.33 * len(bars)), layout="constrained")
    axes = figure.subplots()
    labels, peers, ratios = zip(*bars, strict=True)
    drawn = axes.barh(range(len(bars)), [value - 1 for value in ratios], 0.65, left=1, color="#2a6fb0")
    axes.bar_label(
        drawn, [f"{value:.1f}× {peer}" for peer, value in zip(peers, ratios, strict=True)], padding=4
    )
    axes.set_yticks(range(len(bars)), labels)
    axes.set(xscale="log", xlim=(min(1, *ratios), 4 * max(ratios)), ylim=(len(bars) - 0.5, -0.5))
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100) if tick < 2 * max(ratios)]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.set_xlabel("bitstore's speed over the peer's, on the same bits and threads")
    axes.minorticks_off()
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
