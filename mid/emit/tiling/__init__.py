"""Tiling in time: work on tensors that pass through SRAM a block at a time, from DRAM and back."""
