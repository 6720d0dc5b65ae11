from .adding import add as add
from .appending import append as append
from .building import build as build
from .compacting import compact as compact
from .copying import copy as copy
from .editing import delete as delete, drop as drop
from .updating import update as update
from .verifying import Report as Report, verify as verify
from .widening import widen as widen
