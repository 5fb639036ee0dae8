"""The functions that TVM's run time registers, which programs and their users call by name."""
