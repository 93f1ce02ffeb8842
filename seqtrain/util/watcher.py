"""How a long task tells its caller how far it is."""

from collections.abc import Callable

Watcher = Callable[[float, str], None]  # takes the share of the run that is done, and a line of status
