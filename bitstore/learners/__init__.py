"""scikit-learn estimators that read a `BitMatrix` block by block, inside a memory budget."""
