# Every choice follows from the hardware.
