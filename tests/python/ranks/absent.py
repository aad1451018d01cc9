"""The second rank is stuck before it joins."""

import os
import time

import tenon as tn

if os.environ.get("PMIX_RANK", os.environ.get("PMI_RANK")) == "1":
    time.sleep(600)
tn.distributed.init(timeout=0.2)
