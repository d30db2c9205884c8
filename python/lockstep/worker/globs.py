"""The globs of a case, in which only `*` is special and also matches dots."""

import re


def glob_pattern(glob: str, flags: int = 0) -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, glob.split("*"))), flags)
