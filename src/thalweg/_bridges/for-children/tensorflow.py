"""A process that `multiprocessing` spawns has its parent's `sys.path`, and so finds this."""

import sys

from thalweg._bridges.importer import install

del sys.modules["tensorflow"]
install()
