"""The built-in `exact_match`, which compares two texts."""


def exact_match(expected: str, actual: str, case_sensitive: bool = True) -> bool:
    """Whether two texts are the same, white space included."""
    if case_sensitive:
        return expected == actual
    return expected.casefold() == actual.casefold()
