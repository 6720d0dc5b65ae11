"""Why a model predicts what it does: its columns, nodes and trees, and the reasons for each row."""
