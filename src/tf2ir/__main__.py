import sys

from tf2ir.cli.main import main

sys.exit(main())
