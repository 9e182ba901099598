"""Schemas as each draft of JSON Schema writes them, and values to try on them."""

from hypothesis import strategies as st

DRAFTS = {
    4: "http://json-schema.org/draft-04/schema#",
    6: "http://json-schema.org/draft-06/schema#",
    7: "http://json-schema.org/draft-07/schema#",
    2019: "https://json-schema.org/draft/2019-09/schema",
    2020: "https://json-schema.org/draft/2020-12/schema",
}
NAMES = st.sampled_from(["a", "b", "id", "x/y~ é"])
SCALARS = st.sampled_from([None, True, 0, 1, 2, 2.5, "", "a", "b.c"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner), max_leaves=6)
TYPES = st.sampled_from(["string", "integer", "number", "array", "object", "null", ["string", "null"]])


def schemas(draft, references=()):
    """Keywords of other drafts are among them, since a draft ignores what it does not know."""

    def bound(name):
        exclusive = f"exclusive{name.title()}"
        if draft == 4:
            return st.fixed_dictionaries({name: st.integers(0, 2)}, optional={exclusive: st.booleans()})
        return st.dictionaries(st.sampled_from([name, exclusive]), st.integers(0, 2))

    def grown(inner):
        several, named = st.lists(inner, min_size=1, max_size=2), st.dictionaries(NAMES, inner, max_size=2)
        names = st.lists(NAMES, min_size=1, max_size=2, unique=True)
        one = st.sampled_from(["not", "if", "then", "contains", "propertyNames", "unevaluatedProperties"])
        parts = [
            st.fixed_dictionaries({"properties": named}, optional={"required": names, "additionalProperties": inner}),
            st.fixed_dictionaries(
                {"items": inner if draft == 2020 else inner | several}, optional={"additionalItems": inner}
            ),
            st.fixed_dictionaries({"prefixItems": several}),
            st.fixed_dictionaries({"dependentRequired": st.dictionaries(NAMES, names, max_size=1)}),
            st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf"]), several, min_size=1, max_size=1),
            st.dictionaries(one, inner, min_size=1, max_size=2),
        ]
        if draft <= 7:
            parts.append(st.fixed_dictionaries({"dependencies": st.dictionaries(NAMES, inner | names, max_size=2)}))
        return merged(st.one_of(*parts, *leaves))

    def merged(part):
        return st.lists(part, min_size=1, max_size=2).map(lambda parts: {k: v for p in parts for k, v in p.items()})

    leaves = [
        *(st.fixed_dictionaries({"type": TYPES}), st.fixed_dictionaries({"const": SCALARS})),
        *(bound("minimum"), bound("maximum"), st.just({"pattern": "^a"}), st.just({"enum": ["a", 2, None]})),
        *([st.fixed_dictionaries({"$ref": st.sampled_from(references)})] * 2 if references else []),
    ]
    return st.recursive(merged(st.one_of(leaves)), grown, max_leaves=6)


@st.composite
def documents(draw):
    """With references by pointer, by anchor and by id, and into what mending moves."""
    draft = draw(st.sampled_from(list(DRAFTS)))
    defs, id_key = "definitions" if draft <= 7 else "$defs", "id" if draft == 4 else "$id"
    tuples = "prefixItems" if draft == 2020 else "items"
    references = [f"#/{defs}/plain", "#anchored", "https://example.com/other", f"#/properties/b/{tuples}/0"]
    plain = schemas(draft)
    definitions = {
        "plain": draw(plain),
        "second": draw(plain) | ({id_key: "#anchored"} if draft <= 7 else {"$anchor": "anchored"}),
        "third": {
            id_key: "https://example.com/other",
            "allOf": [{"$ref": f"#/{defs}/plain"}],
            defs: {"plain": draw(plain)},
        },
    }
    properties = {"a": draw(schemas(draft, references)), "b": {tuples: [draw(plain)]}, "id": {"$ref": "#"}}
    return {"$schema": DRAFTS[draft], "type": "object", "properties": properties, defs: definitions}
