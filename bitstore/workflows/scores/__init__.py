"""How well a model predicts new rows or folds, and the thresholds that are picked on held-out rows."""
