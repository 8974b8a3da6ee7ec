"""`lowlite exec`: an unchanged program, with lowlite in place of TFLite's interpreter.

`launching.py` starts the program with `startup/` on its path. The other files run inside the
program, whose Python may be older than lowlite's and may not have it. So they use only the standard
library and each other, and never import lowlite before `borrowing.py` has made that possible.
"""
