"""Parameters that share an entry in a docstring, such as ``iterations, rollouts``, stay one entry.

griffe would list each with the type and the default of the first.
"""

from itertools import groupby

from griffe import DocstringParameter, DocstringSectionParameters, Extension, Object


class SharedParameters(Extension):
    """Joins them again. The signature above gives each one's type and default."""

    def on_object(self, *, obj: Object, **_: object) -> None:
        for section in obj.docstring.parsed if obj.docstring else ():
            if isinstance(section, DocstringSectionParameters):
                groups = groupby(section.value, key=lambda parameter: parameter.description)
                section.value = [_joined(*group) for _, group in groups]


def _joined(first: DocstringParameter, *others: DocstringParameter) -> DocstringParameter:
    names = ", ".join(parameter.name for parameter in (first, *others))
    return DocstringParameter(names, description=first.description) if others else first
