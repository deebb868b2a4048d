"""Fails unless two runs ended with the same weights, bit for bit."""

import sys

import torch

import domino_pipe as dp

if __name__ == "__main__":
    torch.testing.assert_close(*(dp.load_checkpoint(run)["model"] for run in sys.argv[1:3]), rtol=0, atol=0)
