import sys

from docs.generate import files
from docs.generate.markdown import Undescribed

try:
    for path, text in files().items():
        path.write_text(text, encoding="utf-8", newline="\n")
except Undescribed as error:
    sys.exit(str(error))
