"""Devices, ranks, threads and files: what the other layers need from the machine."""
