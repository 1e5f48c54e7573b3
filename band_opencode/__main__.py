import sys

from band_opencode.cli import main

sys.exit(main())
