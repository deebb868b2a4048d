"""The model contract, the registry of built-in networks, and a folder for each of them."""
