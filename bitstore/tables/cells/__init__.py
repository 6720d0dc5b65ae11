"""How cells are read as text, numbers, dates, levels or lists. Nothing here guesses a column's type."""
