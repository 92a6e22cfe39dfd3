"""The machine: its devices, ranks, memory, clock and random generators."""
