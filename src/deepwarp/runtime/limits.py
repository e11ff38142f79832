"""The most that a user may ask for. Each lies far above real use, and is refused at once."""

FORECAST_ROWS = 1_000_000
BANDS = 10_000  # of a GeoTIFF
EXPORTED_INPUTS, EXPORTED_LEVELS = 64, 512  # of a model that is exported
EXPLAINED = 500  # inputs, since the time grows with their square
FUNCTIONS = 100_000  # posterior draws of whole functions
NUMBERS = 10**9  # in one answer
PICKS = RESTARTS = 10_000
POINTS = 2**20  # for Sobol indices
STEPS = 10**9

_COPIES = 3  # of an answer, while it is put together


def as_draws(value: object, name: str, numbers: int, most: int = NUMBERS) -> int:
    """Check a count of draws that each hold this many `numbers`, against limits and memory."""
    # These are imported late, since the command reads the limits before it loads NumPy.
    from deepwarp.arguments import as_count
    from deepwarp.runtime import memory

    count = as_count(value, name, most)
    if count * numbers > NUMBERS:
        raise ValueError(
            f"{name} asks for {count * numbers:,} numbers, and one answer may hold at "
            f"most {NUMBERS:,}. Ask for fewer at a time."
        )
    need = memory.Requirement(8 * _COPIES * count * numbers, f"Lower {name}")
    memory.require([need], what=f"{count:,} draws of {numbers:,} numbers need")
    return count
