"""The pass over a whole table that finds its columns, profiles them and records how they are to be read."""
