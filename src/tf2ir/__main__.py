import sys

from tf2ir.cli.main import run_as_process

sys.exit(run_as_process())
