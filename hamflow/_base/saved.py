"""How a class says what a model file holds of it. `_serialization` does the reading and writing."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

Class = TypeVar("Class", bound=type)


class SavedForm(NamedTuple):
    """The arguments of `saved_as` for one class.

    They are part of the file format, so after any change every earlier file must still be read.
    """

    name: str
    attributes: tuple[str, ...]
    rebuild: Callable[..., object]
    added: Mapping[str, int]
    overrides: Mapping[str, Callable[..., object]]


SAVED_FORMS: dict[type, SavedForm] = {}


def saved_as(
    name: str,
    *attributes: str,
    rebuild: Callable[..., object] | None = None,
    added: Mapping[str, int] | None = None,
    overrides: Mapping[str, Callable[..., object]] | None = None,
) -> Callable[[Class], Class]:
    """Decorate a class to let model files hold it.

    Args:
        name: The class's name in files.
        attributes: The names of the attributes that are saved.
        rebuild: Checks those attributes, given by keyword, and makes an instance of them. The
            default is the class itself.
        added: For an attribute that older files lack, the first version of the format that has it.
            In those files it reads as None.
        overrides: For an attribute that is not saved as it stands, a function of the instance that
            gives what is saved.
    """

    def register(cls: Class) -> Class:
        SAVED_FORMS[cls] = SavedForm(name, attributes, rebuild or cls, added or {}, overrides or {})
        return cls

    return register
