"""Captures a PaddlePaddle job as a scenario folder for Shardscope. Importing this package does not import Paddle."""

from .api import capture
from .errors import CaptureError
from .job import Summary

__all__ = ["CaptureError", "Summary", "capture"]
