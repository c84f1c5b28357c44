"""What the parent of every `tests.processes.Process` imports, once."""

import gc
import os

os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed.runtime.zero.muon.muon_optimizer
import webdataset  # noqa: F401

import istd.workflows.train  # noqa: F401

dict(deepspeed.ops.__compatible_ops__)  # probed at first use
gc.freeze()  # else each collection in a child copies all of this
