"""Running kernels on NumPy, and the argument checks that native code shares."""
