"""The six experiments of Xie and Roshan's paper, and the default model against its peers."""
