"""Scores an action. Only this server knows that 7 is best."""

import os
from xmlrpc.server import SimpleXMLRPCServer

with SimpleXMLRPCServer(("", int(os.environ["PORT"])), logRequests=False) as server:
    server.register_function(lambda action: -abs(action - 7), "reward")
    server.serve_forever()
