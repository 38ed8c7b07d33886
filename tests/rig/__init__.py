"""Checks of the CUDA path that need no GPU. docs/gpu.md says what each can and cannot show."""
