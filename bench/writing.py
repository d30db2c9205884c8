"""Times writing taps and their checksums to HDF5."""

from .timing import Peer, compare_speed, native_timer, parse_rounds, scratch_folder

TOTAL_BYTES = 512 << 20


def main(argv: list[str]) -> int:
    rounds = parse_rounds(argv, __doc__, 7)
    for megabytes in (1, 64):
        size = megabytes << 20
        with scratch_folder() as folder, native_timer("writing", folder, size, TOTAL_BYTES // size) as timed:
            work = f"writing 512 MiB as taps of {megabytes} MiB"
            compare_speed(work, timed("hdf5"), [Peer("write()", timed("write"), 0.75)], rounds)
    return 0
