"""The process and its surroundings: threads, MPI ranks, jobs, signals, memory and the GPU."""
