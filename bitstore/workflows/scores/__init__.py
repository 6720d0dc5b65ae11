"""How well a model predicts: metrics, folds, and the thresholds that are picked on held-out rows."""
