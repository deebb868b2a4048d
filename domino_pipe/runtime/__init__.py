"""Devices, threads, memory and files: what the other layers need from the machine."""
