"""One target under atheris: `python -m fuzz TARGET SECONDS`. An input that fails is saved in the current folder."""

import json
import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["shared"]):
    from . import targets

_ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    1.0,
    10**30,
    "",
    "#",
    "#/x",
    "object",
    "array",
    "null",
    "\ud800",
    [],
    {},
    [[]],
    ["a", "a"],
    [1],
]


def mutate(data, max_size, seed):
    """Half the time, move the parts of a JSON value about: changing bytes alone seldom leaves it valid."""
    chance = random.Random(seed)
    try:
        root = [json.loads(data)]
    except (ValueError, RecursionError):
        root = None
    if root is None or chance.random() < 0.5:
        return atheris.Mutate(data, max_size)
    places = [(root, 0)]
    for parent, key in places:
        if isinstance(child := parent[key], dict | list):
            places += [(child, each) for each in (child if isinstance(child, dict) else range(len(child)))]
    (parent, key), (donor, donor_key) = chance.choice(places), chance.choice(places)
    value = json.loads(json.dumps(chance.choice([donor[donor_key], chance.choice(_ODD_VALUES)])))
    parent[donor_key if isinstance(parent, dict) and isinstance(donor_key, str) and chance.random() < 0.5 else key] = (
        value
    )
    return json.dumps(root[0]).encode()[:max_size]


name, seconds = sys.argv[1:]
with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(targets.SEEDS[name]):
        Path(corpus, str(number)).write_bytes(seed)
    options = [
        corpus,
        f"-max_total_time={seconds}",
        "-seed=1",
        "-max_len=2000",
        "-timeout=10",
        "-verbosity=0",
        "-print_final_stats=1",
    ]
    atheris.Setup([sys.argv[0], *options], getattr(targets, name), custom_mutator=mutate)
    atheris.Fuzz()
