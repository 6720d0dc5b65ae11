"""The encoders of the mixed layer. Each finds the features of one type of column and chooses their nodes.

An encoder is a module with `fit(column, survey, budget)`, which yields nothing for a column that it
does not read. To add a type of column, write such a module and list it here.
"""

from bitstore.layer.encoders import categories, codes, dates, numbers, sets, text, vectors

ENCODERS = (numbers, codes, dates, categories, text, sets, vectors)
