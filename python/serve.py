"""Started by lockstep-rank, with the descriptor of its control socket as the one argument."""

import sys

from lockstep.worker.fork_server import serve

if __name__ == "__main__":
    serve(int(sys.argv.pop()))
