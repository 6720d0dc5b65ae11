"""The encoders of the mixed layer. Each finds the features of one type of column and chooses their nodes.

An encoder is a function of a column, a survey and a budget. It yields nothing for a column that it does not
read. To add a type of column, write such a function and list it here.
"""

from bitstore.layer.encoders.categories import fit_levels
from bitstore.layer.encoders.dates import fit_dates
from bitstore.layer.encoders.numbers import fit_hashes, fit_numbers
from bitstore.layer.encoders.text import fit_items, fit_text
from bitstore.layer.encoders.vectors import fit_directions

ENCODERS = (fit_numbers, fit_hashes, fit_dates, fit_levels, fit_text, fit_items, fit_directions)
