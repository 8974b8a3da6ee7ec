"""The memory that a team of threads shares: a header, then a seat for each thread.

Every field is 64 bits. Those that different threads write lie a `LINE` apart.
"""

LINE = 128

# serve(team, seat number) is a worker's whole life. To end it, set the size to 0 and wake it.
# share(team, task, table, pieces) runs a kernel on the team.

# The header: `share`, the system's lock(lock, wait), unlock(lock) and yield(), and the team's size.
SHARE_FUNCTION, LOCK_FUNCTION, UNLOCK_FUNCTION, YIELD_FUNCTION, SIZE = range(0, 40, 8)
UNFINISHED = LINE  # pieces of the current kernel
SEATS = 2 * LINE

# A seat. The first belongs to the thread that called the model.
UNCLAIMED, TASK, TABLE, PIECES, FLOAT_MODE, IS_ASLEEP, LOCK = range(0, 56, 8)
