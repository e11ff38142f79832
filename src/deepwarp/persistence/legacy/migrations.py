"""The conversion from each earlier version of the format to the next.

A migration sees only JSON and arrays, never a class, so it keeps working when the code changes.
"""

from deepwarp.persistence.legacy.format_1 import to_version_2
from deepwarp.persistence.legacy.format_2 import to_version_3

MIGRATIONS = {1: to_version_2, 2: to_version_3}
