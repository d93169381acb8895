import sys

from counterspeech.cli import main

sys.exit(main())
