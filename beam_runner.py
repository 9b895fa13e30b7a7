"""`python beam_runner.py ARGS` is `showtell run ARGS`."""

import sys

from showtell_command import main

if __name__ == "__main__":
    sys.argv.insert(1, "run")
    main()
