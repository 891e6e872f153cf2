"""The whole-device plan: layouts, strategies, fusion, prices and search."""
