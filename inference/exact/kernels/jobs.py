"""How long work is cut into jobs, which threads share and Ctrl-C can come between."""

from collections.abc import Callable

JOB_WORK = 1e7  # some hundredths of a second, which is how long Ctrl-C may have to wait
SHARED_WORK = 1e5  # from here on, a message is worth waking the other threads for
Advance = Callable[[float], None]
