"""Following a `$ref` in a schema as its server sent it: by pointer, anchor or id, and never out of the document."""

from collections.abc import Iterator
from typing import Any, Self

from referencing import Anchor, Registry, Specification
from referencing.exceptions import Unresolvable

from ..jsontext import Object
from .keywords import HOLDERS, subschemas


class Scope:
    """The base address against which a part of a schema resolves its references."""

    def __init__(self, specification: Specification[Any], resolver: Any) -> None:
        self._specification = specification
        self._resolver = resolver

    @classmethod
    def of(cls, root: Object, draft: int) -> Self:
        specification = _tolerant(draft)
        return cls(specification, Registry().resolver_with_root(specification.create_resource(root)))

    def within(self, schema: Object) -> "Scope":
        if self._specification.id_of(schema) is None:
            return self
        return Scope(self._specification, self._resolver.in_subresource(self._specification.create_resource(schema)))

    def follow(self, reference: str) -> "tuple[Any, Scope] | None":
        """The schema that a reference leads to, and the scope inside that. None if it leads nowhere."""
        try:
            found = self._resolver.lookup(reference)
        except (Unresolvable, AttributeError, TypeError, ValueError):  # A pointer can lead through anything.
            return None
        return found.contents, Scope(self._specification, found.resolver)


def _tolerant(draft: int) -> Specification[Any]:
    """The library's own drafts take a schema to be valid, and this one has not been mended yet."""
    id_key = "id" if draft <= 4 else "$id"

    def text(schema: Any, key: str) -> str:
        return value if isinstance(schema, dict) and isinstance(value := schema.get(key), str) else ""

    def id_of(schema: Any) -> str | None:
        given = text(schema, id_key)
        return given if given and given[0] != "#" and not (draft <= 7 and "$ref" in schema) else None

    def anchors_in(specification: Specification[Any], schema: Any) -> Iterator[Anchor[Any]]:
        names = (text(schema, "$anchor"), text(schema, "$dynamicAnchor"), text(schema, id_key).partition("#")[2])
        return (Anchor(name, specification.create_resource(schema)) for name in names if name)  # type: ignore[call-arg]

    def parts_of(schema: Object) -> Iterator[Any]:
        found = list(subschemas(schema, (*HOLDERS, "additionalItems")))
        for key in ("definitions", "dependencies"):
            found += schema[key].values() if isinstance(schema.get(key), dict) else ()
        return (each for each in found if isinstance(each, dict))

    return Specification(  # type: ignore[call-arg]
        name="any draft",
        id_of=id_of,
        subresources_of=parts_of,
        anchors_in=anchors_in,
        maybe_in_subresource=lambda segments, resolver, subresource: resolver.in_subresource(subresource),
    )
