import os

from hypothesis import settings

# Without this, Google's auth library looks for a cloud metadata server.
os.environ["NO_GCE_CHECK"] = "true"
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
