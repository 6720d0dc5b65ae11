"""The jobs that look for structure in a store: clusters, labels for unlabelled rows, and neighbours."""
