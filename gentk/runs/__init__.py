"""The run directory and its safetensors files."""
