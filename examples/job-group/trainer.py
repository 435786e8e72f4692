"""Tries each action, and keeps the one with the highest reward."""

import sys
import time
from xmlrpc.client import ServerProxy


def reward(action):
    """The server may still be starting, or be moving to a new machine after a preemption."""
    for _ in range(3000):
        try:
            return ServerProxy(sys.argv[1]).reward(action)
        except OSError:
            time.sleep(0.2)
    sys.exit("The reward server has been away for ten minutes.")


print("the best action is", max(range(10), key=reward))
