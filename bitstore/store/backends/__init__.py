"""The places where a store's files can be kept."""
