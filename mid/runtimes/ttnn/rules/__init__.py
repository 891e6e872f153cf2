"""What ttnn accepts. The drafters keep to these rules where they have a choice, and the export checks each call.

They were read from the source of tenstorrent/tt-metal and from the wheel's error texts. No card has confirmed them.
A function whose name ends in `fault` gives the reason against something, or None.
"""

VERSION = "0.81.1"
OWN_KERNEL = "`kernels=custom` prices a kernel of your own"
