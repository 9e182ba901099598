import os

os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
