"""Lets DeepSpeed run on CPU ranks, with nothing to compile. Import it first."""

import logging
import os
import sys

os.environ.update(DS_ACCELERATOR="cpu", TORCHDYNAMO_DISABLE="1")

import deepspeed.comm.torch

sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
deepspeed.utils.logger.setLevel(logging.ERROR)
deepspeed.get_accelerator().is_fp16_supported = lambda: True  # torch can, on any CPU
