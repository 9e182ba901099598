"""An entry's `Environment`: names; or `*` or nothing for all, from which `!name` takes one away."""


def applies_to(environments: frozenset[str] | None, environment: str) -> bool:
    if not environments:
        return True
    return not environments.isdisjoint((environment, "*")) and f"!{environment}" not in environments


def without(environments: frozenset[str], environment: str) -> list[str]:
    """The same `Environment` with one environment taken out. Empty if it was for no other."""
    if environments and "*" not in environments:
        return sorted(environments - {environment})
    return ["*", *sorted((environments - {"*", environment}) | {f"!{environment}"})]


def covers(wider: frozenset[str], narrower: frozenset[str]) -> bool:
    names = named_in(wider | narrower) | {"*"}  # `*` stands for those that neither names.
    return all(applies_to(wider, name) for name in names if applies_to(narrower, name))


def named_in(environments: frozenset[str]) -> set[str]:
    return {name.removeprefix("!") for name in environments}
