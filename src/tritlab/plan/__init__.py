"""From a graph to the steps that the C core runs: layouts, fusion and memory, for the host and for microcontrollers."""
