"""The schedules that all GPUs share, written out as CUDA C, HIP or OpenCL C."""
