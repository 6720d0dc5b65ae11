"""What the jobs take: a selection of a store to learn from, labels for it, a model, and rows for a model."""
