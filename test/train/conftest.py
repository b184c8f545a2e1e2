import sys

from support.data import REPOSITORY

sys.path.insert(0, str(REPOSITORY / "examples" / "train"))
