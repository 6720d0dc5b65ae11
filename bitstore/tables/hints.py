"""What is known about a table before it is opened."""

from dataclasses import dataclass, field
from functools import cached_property

from bitstore.runtime import Memory
from bitstore.tables.names import name_key
from bitstore.tables.options import ReadOptions
from bitstore.tables.schema import Schema


@dataclass(frozen=True)
class Hints:
    options: ReadOptions = field(default_factory=ReadOptions)
    target: str | None = None
    like: Schema | None = None
    """The schema of the training table or, among several files, the columns of the first."""
    memory: Memory = None

    def asks_for(self, name: str) -> bool:
        """Whether an option, the target or the training table names this column."""
        return name_key(name) in self._asked

    @cached_property
    def _asked(self) -> set[str]:
        options, like = self.options, self.like
        lists = (value for value in vars(options).values() if isinstance(value, tuple))
        names = [self.target, options.id, *(name for given in lists for name in given)]
        if like:
            names += [like.id, like.target, *(column.name for column in like.stored)]
        return {name_key(name) for name in names if name is not None}
