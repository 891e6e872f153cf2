"""The kernel catalogue: what each op computes, and what a call costs by the machine's laws."""
