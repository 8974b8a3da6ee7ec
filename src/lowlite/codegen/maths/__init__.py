"""The C library's maths functions in vector arithmetic, since generated code imports nothing.

Rounding and remainders are exact. The others are within a few units in the last place, and treat
infinities and NaN as the C library does.
"""
