"""Per-tile programs: placement in SRAM, transfers and kernel calls."""
