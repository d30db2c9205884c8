"""Prints the packages of the conda environment named by the argument, as `conda create --file` takes them.

Called by `cmake --install`. An explicit list needs no solver, so a login node without a GPU can install it.
"""

import json
import re
import sys
from pathlib import Path

# A mirror's address may hold a password or a token, which must not end up in an archive.
SECRET = re.compile(r"(?<=//)[^/]*@|(?<=/)t/[^/]+/")


def main() -> None:
    records = [json.loads(file.read_text()) for file in sorted(Path(sys.argv[1]).glob("conda-meta/*.json"))]
    # Packages of pure Python can only be linked once there is an interpreter.
    records.sort(key=lambda record: record.get("subdir") == "noarch")
    print("@EXPLICIT")
    for record in records:
        checksum = f"#{record['md5']}" if record.get("md5") else ""
        print(SECRET.sub("", record["url"]) + checksum)


if __name__ == "__main__":
    main()
