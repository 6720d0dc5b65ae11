"""The closed set of classes that a model file may hold."""

from typing import Any, ClassVar


class Saveable:
    """An object that is saved as its attributes, and loaded without running code from the file.

    Attributes may be None, booleans, numbers, text, bytes, NumPy arrays, lists, tuples, dicts, ranges,
    a `Layer`, a `BitMatrix`, a `Target` or another `Saveable`. Their names are part of the file format.
    """

    classes: ClassVar[dict[str, type["Saveable"]]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("bitstore."):
            Saveable.classes[cls.__name__] = cls

    def saved_state(self) -> dict[str, Any]:
        """Override to turn attributes of other types into the ones above."""
        return dict(vars(self))

    def restore_state(self, state: dict[str, Any]) -> None:
        """The state is untrusted: raise ValueError on any that would send a kernel out of bounds."""
        vars(self).update(state)
