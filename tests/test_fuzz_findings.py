"""The fuzz targets on their seeds, and on each input with which the fuzzer once broke them."""

import pytest

from fuzz import targets

FINDINGS = {
    "schemas": [
        # A reference to a place that no meta-schema had checked.
        b'{"properties": {"a": {"$ref": "#/x"}}, "x": {"type": "array", "items": [{"type": []}]}}',
    ],
}


@pytest.mark.parametrize(
    ("target", "data"),
    [(name, data) for name, seeds in targets.SEEDS.items() for data in (*seeds, *FINDINGS.get(name, ()))],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_target_holds(target, data):
    getattr(targets, target)(data)
