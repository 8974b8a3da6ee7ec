"""Instruction selection: an algorithm, a register tile and a weight layout for each product."""
