from .adding import add as add
from .appending import append as append
from .building import build as build
from .copying import copy as copy
from .verifying import Report as Report, verify as verify
from .widening import widen as widen
