"""The operations that join several layers."""
