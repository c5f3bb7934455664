"""What a worker runs: `python -m batchctl FILE`, with its socket as standard input."""

import os
import socket
import sys
from pathlib import Path

from ._host import serve
from ._protocol import Connection

# Nothing that an operator starts may read the worker's frames.
connected = socket.socket(fileno=os.dup(0))
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
serve(Path(sys.argv[1]), Connection(connected))
